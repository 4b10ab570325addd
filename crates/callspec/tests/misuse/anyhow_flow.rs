use callspec::prelude::*;

async fn echo(message: String) -> anyhow::Result<String> {
    Ok(message)
}

fn main() {
    let _ = Runner::flow(echo);
}
