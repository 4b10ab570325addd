use callspec::prelude::*;

fn mixed(writer: Agent) {
    let _ = agent("What").stream();
    let _ = writer.call("How").instructions("Be brief.");
    let _ = writer.call("Where").persist();
    let _ = phase("Where", writer.call("Hi")).max_turns(1);
}

fn main() {
    let _ = mixed;
}
