//! Converts a Llama-style checkpoint with bfloat16 weights to an 8-bit GGUF file.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use half::f16;
use serde_json::Value;

const ALIGNMENT: usize = 32;
const Q8_BLOCK: usize = 32;

enum Field<'a> {
    Count(u64),
    Real(f64),
    Flag(bool),
    Text(&'a str),
    Texts(Vec<String>),
    Integers(Vec<i32>),
}

/// Reads the files in the folder `checkpoint`, and writes the file `target`.
pub fn convert(checkpoint: &Path, target: &Path) -> Result<()> {
    let json =
        |name| -> Result<Value> { Ok(serde_json::from_slice(&fs::read(checkpoint.join(name))?)?) };
    let config = json("config.json")?;
    let tokenizer = json("tokenizer.json")?;
    let file = fs::read(checkpoint.join("model.safetensors"))?;
    let (length, rest) = file.split_first_chunk().context("the weights are empty")?;
    let (index, weights) = rest
        .split_at_checked(u64::from_le_bytes(*length) as usize)
        .context("the weights are cut short")?;
    let mut index: serde_json::Map<String, Value> = serde_json::from_slice(index)?;
    index.remove("__metadata__");

    let fields = fields(&config, &tokenizer)?;
    let mut head = [
        &b"GGUF"[..],
        &3u32.to_le_bytes(),
        &(index.len() as u64).to_le_bytes(),
        &(fields.len() as u64).to_le_bytes(),
    ]
    .concat();
    for (key, field) in fields {
        write_text(&mut head, key);
        field.write(&mut head);
    }
    let mut data = Vec::new();
    for (name, tensor) in &index {
        ensure!(tensor["dtype"] == "BF16", "{name} is not bfloat16");
        let shape: Vec<u64> = serde_json::from_value(tensor["shape"].clone())?;
        let [start, end]: [usize; 2] = serde_json::from_value(tensor["data_offsets"].clone())?;
        let (halves, _) = weights
            .get(start..end)
            .context("the weights are cut short")?
            .as_chunks();
        let values: Vec<f32> = halves
            .iter()
            .map(|&half| f32::from_bits(u32::from(u16::from_le_bytes(half)) << 16))
            .collect();

        write_text(&mut head, &rename(name));
        head.extend((shape.len() as u32).to_le_bytes());
        head.extend(shape.iter().rev().flat_map(|size| size.to_le_bytes()));
        head.extend(if shape.len() == 2 { 8u32 } else { 0 }.to_le_bytes());
        head.extend((data.len() as u64).to_le_bytes());
        if let [rows, width] = shape[..] {
            let is_rotary = name.contains("q_proj") || name.contains("k_proj");
            let head_size = count(&config, "hidden_size")? / count(&config, "num_attention_heads")?;
            for row in 0..rows {
                // The checkpoint keeps each rotary head as two halves, and llama.cpp wants them
                // interleaved.
                let within = row % head_size;
                let source = if is_rotary {
                    row - within + within / 2 + within % 2 * (head_size / 2)
                } else {
                    row
                };
                values[(source * width) as usize..][..width as usize]
                    .chunks(Q8_BLOCK)
                    .for_each(|block| quantise(block, &mut data));
            }
        } else {
            data.extend(values.iter().flat_map(|value| value.to_le_bytes()));
        }
        data.resize(data.len().next_multiple_of(ALIGNMENT), 0);
    }
    head.resize(head.len().next_multiple_of(ALIGNMENT), 0);
    let mut out = BufWriter::new(File::create(target)?);
    [head, data]
        .iter()
        .try_for_each(|bytes| out.write_all(bytes))?;
    Ok(out.flush()?)
}

fn count(config: &Value, key: &str) -> Result<u64> {
    config[key]
        .as_u64()
        .with_context(|| format!("config.json has no {key}"))
}

fn fields(config: &Value, tokenizer: &Value) -> Result<Vec<(&'static str, Field<'static>)>> {
    const NORMAL: i32 = 1;
    const CONTROL: i32 = 3;
    let whole = |key| count(config, key).map(Field::Count);
    let real = |key| {
        config[key]
            .as_f64()
            .map(Field::Real)
            .with_context(|| format!("config.json has no {key}"))
    };
    let mut vocabulary = Vec::from_iter(
        tokenizer["model"]["vocab"]
            .as_object()
            .context("the tokenizer has no vocabulary")?,
    );
    vocabulary.sort_by_key(|(_, id)| id.as_u64());
    let added = tokenizer["added_tokens"]
        .as_array()
        .context("the tokenizer has no added tokens")?;
    let kind = |token: &String| {
        if added
            .iter()
            .any(|a| a["special"] == true && a["content"] == *token)
        {
            CONTROL
        } else {
            NORMAL
        }
    };
    let merges = tokenizer["model"]["merges"]
        .as_array()
        .context("the tokenizer has no merges")?
        .iter();
    let merges = merges.map(|merge| {
        merge
            .as_array()
            .map_or_else(|| vec![merge], |pair| pair.iter().collect())
    });
    let merges =
        merges.map(|pair| Vec::from_iter(pair.into_iter().filter_map(Value::as_str)).join(" "));
    Ok(vec![
        ("general.architecture", Field::Text("llama")),
        ("llama.context_length", whole("max_position_embeddings")?),
        ("llama.embedding_length", whole("hidden_size")?),
        ("llama.feed_forward_length", whole("intermediate_size")?),
        ("llama.block_count", whole("num_hidden_layers")?),
        ("llama.attention.head_count", whole("num_attention_heads")?),
        (
            "llama.attention.head_count_kv",
            whole("num_key_value_heads")?,
        ),
        (
            "llama.attention.layer_norm_rms_epsilon",
            real("rms_norm_eps")?,
        ),
        ("llama.rope.freq_base", real("rope_theta")?),
        ("tokenizer.ggml.model", Field::Text("gpt2")),
        ("tokenizer.ggml.pre", Field::Text("smollm")),
        (
            "tokenizer.ggml.tokens",
            Field::Texts(
                vocabulary
                    .iter()
                    .map(|(token, _)| token.to_string())
                    .collect(),
            ),
        ),
        (
            "tokenizer.ggml.token_type",
            Field::Integers(vocabulary.iter().map(|(token, _)| kind(token)).collect()),
        ),
        ("tokenizer.ggml.merges", Field::Texts(merges.collect())),
        ("tokenizer.ggml.bos_token_id", whole("bos_token_id")?),
        ("tokenizer.ggml.eos_token_id", whole("eos_token_id")?),
        ("tokenizer.ggml.add_bos_token", Field::Flag(false)),
    ])
}

fn rename(tensor: &str) -> String {
    const NAMES: [(&str, &str); 12] = [
        ("model.embed_tokens", "token_embd"),
        ("model.norm", "output_norm"),
        ("model.layers", "blk"),
        ("input_layernorm", "attn_norm"),
        ("post_attention_layernorm", "ffn_norm"),
        ("self_attn.q_proj", "attn_q"),
        ("self_attn.k_proj", "attn_k"),
        ("self_attn.v_proj", "attn_v"),
        ("self_attn.o_proj", "attn_output"),
        ("mlp.gate_proj", "ffn_gate"),
        ("mlp.up_proj", "ffn_up"),
        ("mlp.down_proj", "ffn_down"),
    ];
    NAMES
        .iter()
        .fold(tensor.to_owned(), |name, (from, to)| name.replace(from, to))
}

/// One Q8_0 block: a scale, then each value as a signed byte of it.
fn quantise(block: &[f32], out: &mut Vec<u8>) {
    let scale = block
        .iter()
        .fold(0f32, |largest, value| largest.max(value.abs()))
        / 127.0;
    let inverse = if scale > 0.0 { 1.0 / scale } else { 0.0 };
    out.extend(f16::from_f32(scale).to_le_bytes());
    out.extend(
        block
            .iter()
            .map(|value| ((value * inverse).round() as i8).cast_unsigned()),
    );
}

fn write_text(out: &mut Vec<u8>, text: &str) {
    out.extend((text.len() as u64).to_le_bytes());
    out.extend(text.as_bytes());
}

impl Field<'_> {
    /// Writes GGUF's number for the type, then the value.
    fn write(&self, out: &mut Vec<u8>) {
        let array = |element: u32, length: usize| {
            [
                &9u32.to_le_bytes()[..],
                &element.to_le_bytes(),
                &(length as u64).to_le_bytes(),
            ]
            .concat()
        };
        match self {
            Field::Count(count) => out.extend([4, *count as u32].map(u32::to_le_bytes).concat()),
            Field::Real(real) => {
                out.extend([6, (*real as f32).to_bits()].map(u32::to_le_bytes).concat())
            }
            Field::Flag(flag) => out.extend([7, 0, 0, 0, u8::from(*flag)]),
            Field::Text(text) => {
                out.extend(8u32.to_le_bytes());
                write_text(out, text);
            }
            Field::Texts(texts) => {
                out.extend(array(8, texts.len()));
                texts.iter().for_each(|text| write_text(out, text));
            }
            Field::Integers(integers) => {
                out.extend(array(5, integers.len()));
                out.extend(integers.iter().flat_map(|integer| integer.to_le_bytes()));
            }
        }
    }
}
