//! The README and the pages under `docs/`, as doctests.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {
        $(
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../../../", $path))]
            mod $name {}
        )*

        #[test]
        fn no_page_is_left_out() {
            for page in std::fs::read_dir("../../docs").unwrap() {
                let path = format!("docs/{}", page.unwrap().file_name().display());
                assert!(!path.ends_with(".md") || [$($path),*].contains(&path.as_str()), "add {path} to the list");
            }
        }
    };
}

pages! {
    readme: "README.md",
    agents: "docs/agents.md",
    architecture: "docs/architecture.md",
    calls: "docs/calls.md",
    chatkit: "docs/chatkit.md",
    coming_from: "docs/coming-from.md",
    compared: "docs/compared.md",
    context: "docs/context.md",
    detached: "docs/detached.md",
    effects: "docs/effects.md",
    engines: "docs/engines.md",
    front_ends: "docs/front-ends.md",
    glossary: "docs/glossary.md",
    inspecting: "docs/inspecting.md",
    layers: "docs/layers.md",
    mesh: "docs/mesh.md",
    models: "docs/models.md",
    pausing: "docs/pausing.md",
    performance: "docs/performance.md",
    phases: "docs/phases.md",
    production: "docs/production.md",
    stores: "docs/stores.md",
    temporal: "docs/temporal.md",
    testing: "docs/testing.md",
    turns: "docs/turns.md",
    tutorial: "docs/tutorial.md",
}
