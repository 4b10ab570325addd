//! A request as lines for a person, by which two are also compared.

use std::hash::{DefaultHasher, Hash, Hasher};

use callspec_core::layer::ModelRequest;
use callspec_record::Redaction;
use serde_json::{Value, json};
use similar::TextDiff;

const LINES_OF_CONTEXT: usize = 3;
const MAX_DIFF_LINES: usize = 200;
/// Longer lines are broken, so that a diff shows which part differs.
const MAX_LINE_CHARS: usize = 160;

pub(super) fn render(request: &ModelRequest, redaction: &Redaction) -> String {
    let mut request = json!(request);
    redaction.apply(&mut request);
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let mut out = String::new();
    write(&mut out, "model", &request["model"]);
    write(&mut out, "instructions", &request["instructions"]);
    write(&mut out, "settings", &request["settings"]);
    for tool in list(&request["tools"]) {
        let label = format!("tool {}", text(&tool["name"]));
        write(&mut out, &label, &tool["description"]);
        write(
            &mut out,
            &format!("{label} takes"),
            &tool["parameters"]["json"],
        );
    }
    write(&mut out, "output", &request["output"]["json"]);
    for item in list(&request["history"]) {
        for part in list(&item["parts"]) {
            write_part(&mut out, &text(&item["role"]), &part);
        }
    }
    out
}

pub(super) fn diff(recorded: &str, replayed: &str) -> String {
    let diff = TextDiff::from_lines(recorded, replayed);
    let diff = diff
        .unified_diff()
        .context_radius(LINES_OF_CONTEXT)
        .header("recorded", "replayed")
        .to_string();
    let mut lines = Vec::from_iter(diff.lines().take(MAX_DIFF_LINES + 1));
    if lines.len() > MAX_DIFF_LINES {
        lines[MAX_DIFF_LINES] = "…";
    }
    lines.join("\n")
}

fn write_part(out: &mut String, role: &str, part: &Value) {
    let Some((kind, content)) = part.as_object().and_then(|part| part.iter().next()) else {
        return;
    };
    let name = text(&content["name"]);
    match kind.as_str() {
        "text" => write(out, role, &content["text"]),
        "reasoning" => write(out, "reasoning", &content["text"]),
        "tool_call" => write(out, &format!("call of {name}"), &content["arguments"]),
        "tool_result" if content["is_error"] == true => {
            write(out, &format!("mistake in {name}"), &content["text"])
        }
        "tool_result" => {
            write(out, &format!("result of {name}"), &content["text"]);
            for media in content["media"].as_array().into_iter().flatten() {
                write_attachment(out, media);
            }
        }
        "media" => write_attachment(out, content),
        _ => write(out, kind, content),
    }
}

fn write_attachment(out: &mut String, media: &Value) {
    let mut hasher = DefaultHasher::new();
    media["source"].hash(&mut hasher);
    let described = format!("{} {:016x}", text(&media["mime_type"]), hasher.finish());
    write(out, "attachment", &described.into());
}

/// Each line of `value` behind `label`. Nothing if it is null.
fn write(out: &mut String, label: &str, value: &Value) {
    if value.is_null() {
        return;
    }
    for line in text(value).split('\n') {
        *out += label;
        *out += ": ";
        let mut width = 0;
        for word in line.split_inclusive([' ', ',']) {
            if width > MAX_LINE_CHARS {
                *out += "\n    ";
                width = 0;
            }
            *out += word;
            width += word.chars().count();
        }
        out.push('\n');
    }
}

fn text(value: &Value) -> String {
    callspec_util::json::to_text(value)
}
