#![deny(unused_must_use)]
use callspec::prelude::*;

fn forgetful(agent: Agent, runner: Runner) {
    agent.call("Hi").stream();
    phase("Research", agent.call("Hi")).persist();
    runner.run("session", "Hi");
}

fn main() {
    let _ = forgetful;
}
