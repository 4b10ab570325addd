use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::meta::ParseNestedMeta;
use syn::{Attribute, Error, Expr, ExprLit, Ident, ItemFn, Lit, LitStr, Path, Result, parse_quote};

use crate::parameter::Parameter;
use crate::{derives, is_doc};

#[derive(Default)]
pub(crate) struct Options {
    name: Option<LitStr>,
    description: Option<Expr>,
    root: Option<Path>,
}

impl Options {
    pub(crate) fn read(&mut self, meta: &ParseNestedMeta<'_>) -> Result<()> {
        match meta.path.get_ident().map(Ident::to_string).as_deref() {
            Some("name") => self.name = Some(meta.value()?.parse()?),
            Some("description") => self.description = Some(meta.value()?.parse()?),
            Some("crate") => self.root = Some(meta.value()?.parse()?),
            _ => return Err(meta.error("expected `name`, `description` or `crate`")),
        }
        Ok(())
    }
}

pub(crate) fn expand(options: Options, mut function: ItemFn) -> Result<TokenStream> {
    if function.sig.generics.type_params().next().is_some() {
        return Err(Error::new_spanned(
            &function.sig.generics,
            "a tool cannot be generic: its schema needs real types",
        ));
    }
    let root = options.root.unwrap_or_else(|| parse_quote!(::callspec));
    let private = quote!(#root::__private);
    let ident = std::mem::replace(&mut function.sig.ident, parse_quote!(call));
    let name = options
        .name
        .map_or_else(|| ident.unraw().to_string(), |name| name.value());
    let description = options
        .description
        .map_or_else(|| doc_text(&function.attrs), |text| quote!(#text));

    let parameters = function
        .sig
        .inputs
        .iter_mut()
        .map(|input| Parameter::take(input, &private));
    let parameters = parameters.collect::<Result<Vec<_>>>()?;
    let fields = parameters.iter().map(|parameter| &parameter.field);
    let defaults = parameters.iter().map(|parameter| &parameter.default);
    let values = parameters.iter().map(|parameter| &parameter.value);

    let is_async = function.sig.asyncness.is_some();
    let wait = is_async.then(|| quote!(.await));
    let body = quote! {{
        use #private::{AnyOutcome as _, FallibleOutcome as _};
        let __scope = #private::Scope::current();
        let __outcome = #ident::call(#(#values),*) #wait;
        (&__outcome).kind().settle(__outcome)
    }};
    let tool = if is_async {
        quote! {
            #private::FunctionTool::new(
                #name,
                #description,
                |__arguments: __Arguments| async move #body
            )
        }
    } else {
        quote! {
            #private::FunctionTool::blocking(#name, #description, |__arguments: __Arguments| #body)
        }
    };
    let visibility = &function.vis;
    let derives = derives(&root);
    let docs = function.attrs.iter().filter(|attribute| is_doc(attribute));
    Ok(quote! {
        #(#docs)*
        #visibility fn #ident() -> #private::FunctionTool {
            #(#defaults)*
            #derives
            #[serde(deny_unknown_fields)]
            struct __Arguments { #(#fields)* }
            #tool
        }

        // Types and functions have separate names, so this holds the original under the tool's own.
        #[doc(hidden)]
        #[allow(non_camel_case_types, missing_debug_implementations)]
        #visibility enum #ident {}

        impl #ident {
            #function
        }
    })
}

fn doc_text(attributes: &[Attribute]) -> TokenStream {
    let docs = attributes.iter().filter(|attribute| is_doc(attribute));
    let lines = docs.filter_map(doc_line);
    let text = lines.collect::<Vec<_>>().join("\n");
    let text = text.trim();
    quote!(#text)
}

/// The text of one `///` line, without the space that follows the slashes.
fn doc_line(attribute: &Attribute) -> Option<String> {
    let value = &attribute.meta.require_name_value().ok()?.value;
    let Expr::Lit(ExprLit {
        lit: Lit::Str(line),
        ..
    }) = value
    else {
        return None;
    };
    let line = line.value();
    Some(line.strip_prefix(' ').unwrap_or(&line).to_owned())
}
