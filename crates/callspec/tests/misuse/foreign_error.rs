use callspec::prelude::*;

fn letter(text: &str) -> Result<char> {
    Ok(text.parse::<char>()?)
}

fn main() {
    let _ = letter("a");
}
