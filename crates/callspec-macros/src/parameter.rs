use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::ext::IdentExt;
use syn::{Error, Expr, ExprLit, FnArg, Ident, Lit, LitStr, Pat, Result, Type, parse_quote};

use crate::is_doc;

/// What one parameter of a tool function becomes.
#[derive(Default)]
pub(crate) struct Parameter {
    /// Its field among the arguments, if the model supplies it.
    pub(crate) field: TokenStream,
    /// The function that makes its default.
    pub(crate) default: TokenStream,
    /// What is passed for it.
    pub(crate) value: TokenStream,
}

impl Parameter {
    /// Reads the parameter, and removes the attributes that only the macro understands.
    pub(crate) fn take(input: &mut FnArg, private: &TokenStream) -> Result<Self> {
        let FnArg::Typed(input) = input else {
            return Err(Error::new_spanned(
                input,
                "a tool cannot take `self`: use `#[context]`, or a closure",
            ));
        };
        let attributes: Vec<_> = input
            .attrs
            .extract_if(.., |attribute| is_ours(attribute))
            .collect();
        let (ty, borrow) = match &*input.ty {
            Type::Reference(reference) => (owned(&reference.elem), Some(quote!(&))),
            ty => (ty.clone(), None),
        };
        if attributes
            .iter()
            .any(|attribute| attribute.path().is_ident("context"))
        {
            if borrow.is_none() {
                return Err(Error::new_spanned(
                    &input.ty,
                    "take the context by reference: `&T`",
                ));
            }
            return Ok(Self {
                value: quote!(#private::context::<#ty>(&__scope)?),
                ..Self::default()
            });
        }
        if is_scope(&ty) {
            return Ok(Self {
                value: quote!(#borrow __scope.clone()),
                ..Self::default()
            });
        }
        let Pat::Ident(pattern) = &*input.pat else {
            return Err(Error::new_spanned(
                &input.pat,
                "give this parameter a plain name: the model needs one",
            ));
        };

        let ident = &pattern.ident;
        let mut default = TokenStream::new();
        let mut field: Vec<_> = attributes
            .iter()
            .filter(|attribute| is_doc(attribute))
            .map(|doc| quote!(#doc))
            .collect();
        for attribute in attributes
            .iter()
            .filter(|attribute| attribute.path().is_ident("arg"))
        {
            attribute.parse_nested_meta(|meta| {
                let text = || meta.value()?.parse::<LitStr>();
                let option = meta.path.get_ident().map(Ident::to_string);
                let translated = match option.as_deref() {
                    Some("name") => text().map(|name| quote!(#[serde(rename = #name)]))?,
                    Some("description") => {
                        text().map(|text| quote!(#[schemars(description = #text)]))?
                    }
                    Some("default") if meta.input.peek(syn::Token![=]) => {
                        let value: Expr = meta.value()?.parse()?;
                        let into = is_string_literal(&value).then(|| quote!(.into()));
                        let function = format_ident!("__default_{}", ident.unraw());
                        default = quote!(fn #function() -> #ty { #value #into });
                        let path = function.to_string();
                        quote!(#[serde(default = #path)])
                    }
                    Some("default") => quote!(#[serde(default)]),
                    _ => return Err(meta.error("expected `name`, `description` or `default`")),
                };
                field.push(translated);
                Ok(())
            })?;
        }
        Ok(Self {
            field: quote!(#(#field)* #ident: #ty,),
            default,
            value: quote!(#borrow __arguments.#ident),
        })
    }
}

/// Whether only the macro understands the attribute on a parameter.
fn is_ours(attribute: &syn::Attribute) -> bool {
    is_doc(attribute) || attribute.path().is_ident("arg") || attribute.path().is_ident("context")
}

fn is_scope(ty: &Type) -> bool {
    let Type::Path(ty) = ty else {
        return false;
    };
    let last = ty.path.segments.last();
    last.is_some_and(|segment| segment.ident == "Scope")
}

fn is_string_literal(value: &Expr) -> bool {
    matches!(
        value,
        Expr::Lit(ExprLit {
            lit: Lit::Str(_),
            ..
        })
    )
}

fn owned(borrowed: &Type) -> Type {
    match borrowed {
        Type::Path(ty) if ty.path.is_ident("str") => parse_quote!(::std::string::String),
        Type::Slice(syn::TypeSlice { elem, .. }) => parse_quote!(::std::vec::Vec<#elem>),
        ty => ty.clone(),
    }
}
