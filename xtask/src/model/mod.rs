//! A small real model, served by llama.cpp: SmolLM2-360M-Instruct (Apache-2.0, by Hugging Face).

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::programs::{CURL, LLAMA};
use crate::services::{Service, free_port};
use crate::{cache, output, run};

const REPOSITORY: &str = "HuggingFaceTB/SmolLM2-360M-Instruct";

/// Sets the model up if need be (about 1.3 GB in the cache), and serves it under the name `local`.
pub fn start(context_tokens: u32) -> Result<Service> {
    let server = LLAMA.ensure()?;
    let curl = CURL.ensure()?;
    let weights = weights(&curl)?;
    let mut command = Command::new(server);
    let port = free_port()?.to_string();
    command.args(
        "--alias local --host 127.0.0.1 --parallel 1 --temp 0 --n-predict 256 --no-webui"
            .split(' '),
    );
    command.args(["--ctx-size", &context_tokens.to_string()]);
    // conda-forge's build has no instructions for half floats, which makes attention very slow.
    command.args("--flash-attn off --cache-type-k f32 --cache-type-v f32".split(' '));
    // The model's own template ignores tools.
    command
        .args([
            "--jinja",
            "--chat-template",
            include_str!("template.jinja"),
            "--port",
            &port,
            "--model",
        ])
        .arg(weights);
    // More threads than free cores make llama.cpp many times slower.
    let threads = std::thread::available_parallelism()
        .map_or(1, |cores| (cores.get() / 2).clamp(1, 4))
        .to_string();
    command
        .args(["--threads", &threads])
        .env("OMP_NUM_THREADS", &threads)
        .env("MKL_NUM_THREADS", &threads);
    let mut service = Service::start(
        command,
        TempDir::new()?,
        format!("http://127.0.0.1:{port}/v1"),
        Signal::KILL,
    )?;
    let health = format!("http://127.0.0.1:{port}/health");
    service.wait_until(|| {
        output(Command::new(&curl).args(["-fs", "--noproxy", "*", &health])).is_ok()
    })?;
    Ok(service)
}

fn weights(curl: &Path) -> Result<PathBuf> {
    let weights = cache()?.join("smollm2-360m-instruct-q8_0.gguf");
    if !weights.is_file() {
        let work = TempDir::new_in(cache()?)?;
        for file in ["config.json", "tokenizer.json", "model.safetensors"] {
            eprintln!("Downloading {file} of {REPOSITORY}…");
            let url = format!("https://huggingface.co/{REPOSITORY}/resolve/main/{file}");
            let mut download = Command::new(curl);
            download.args([
                "-fL",
                "--progress-bar",
                "--connect-timeout",
                "20",
                "--retry",
                "2",
                &url,
                "-o",
            ]);
            run(download.arg(work.path().join(file))).context("the model cannot be downloaded")?;
        }
        eprintln!("Converting it for llama.cpp…");
        let converted = work.path().join("model.gguf");
        weights_to_gguf::convert(work.path(), &converted)?;
        std::fs::rename(converted, &weights)?;
    }
    Ok(weights)
}
