//! How the floors write requests and scan replies, with no JSON library.

use bytes::Bytes;
use memchr::memmem;

use crate::contract::{self, Args, HISTORY_LEN, INSTRUCTIONS, TOOLS};

/// A request up to the turn's own messages.
pub fn prefix(args: &Args) -> Bytes {
    let mut out = format!(r#"{{"model":"{}","#, args.model());
    if args.streaming() {
        out += r#""stream":true,"stream_options":{"include_usage":true},"#;
    }
    if args.has_tools() {
        let tools = TOOLS.map(|(name, description, params)| {
            let properties: Vec<_> = params.iter().map(|(p, kind)| format!(r#""{p}":{{"type":"{kind}"}}"#)).collect();
            let required: Vec<_> = params.iter().map(|(p, _)| format!("\"{p}\"")).collect();
            let (properties, required) = (properties.join(","), required.join(","));
            let schema = format!(r#"{{"type":"object","properties":{{{properties}}},"required":[{required}]}}"#);
            format!(r#"{{"type":"function","function":{{"name":"{name}","description":"{description}","parameters":{schema}}}}}"#)
        });
        out += &format!(r#""tools":[{}],"#, tools.join(","));
    }
    out += &format!(r#""messages":[{{"role":"system","content":"{INSTRUCTIONS}"}}"#);
    if args.workload == "history" {
        for k in 0..HISTORY_LEN {
            let text = escape(&contract::history_text(k));
            out += &format!(
                r#",{{"role":"{}","content":"{text}"}}"#,
                ["user", "assistant"][k % 2]
            );
        }
    }
    out.into()
}

pub fn between<'a>(reply: &'a [u8], start: &str, end: u8) -> &'a str {
    let rest = &reply[memmem::find(reply, start.as_bytes()).expect(start) + start.len()..];
    str::from_utf8(&rest[..memchr::memchr(end, rest).unwrap()]).unwrap()
}

pub fn tool_messages(calls: &str, id: &str, result: impl std::fmt::Display) -> String {
    format!(
        r#",{{"role":"assistant","tool_calls":[{calls}]}},{{"role":"tool","tool_call_id":"{id}","content":"{result}"}}"#
    )
}

pub fn escape(text: &str) -> String {
    text.replace('"', "\\\"").replace('\n', "\\n")
}

/// Reads a JSON string from after its opening quote into `text`, and returns it as it was written.
pub fn unescape<'a>(json: &'a [u8], text: &mut Vec<u8>) -> &'a [u8] {
    text.clear();
    let mut bytes = json.iter();
    while let Some(&byte) = bytes.next().filter(|&&byte| byte != b'"') {
        let escaped = if byte == b'\\' { bytes.next() } else { None };
        text.push(match escaped {
            Some(b'n') => b'\n',
            escaped => escaped.copied().unwrap_or(byte),
        });
    }
    &json[..json.len() - bytes.len() - 1]
}
