//! What the compiler says to common mistakes. `TRYBUILD=overwrite` refreshes the expected messages.

#[test]
fn misuse_does_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/misuse/*.rs");
}
