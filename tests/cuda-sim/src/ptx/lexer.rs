//! Splits PTX into tokens, each a slice of the source. Comments and line information are dropped.

/// Directives that end with their line, not with a semicolon, and say nothing that matters here.
const IGNORED_LINES: [&str; 4] = [".loc", ".file", ".version", ".address_size"];

pub fn tokens(source: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    let mut rest = source.trim_start();
    while let Some(first) = rest.chars().next() {
        let through = |end: &str, from: usize| rest[from..].find(end).map_or(rest.len(), |at| from + at + end.len());
        let token = &rest[..word_length(rest).max(first.len_utf8())];
        let length = if rest.starts_with("//") || IGNORED_LINES.contains(&token) {
            through("\n", 0)
        } else if rest.starts_with("/*") {
            through("*/", 2)
        } else {
            let length = if first == '"' { through("\"", 1) } else { token.len() };
            tokens.push(&rest[..length]);
            length
        };
        rest = rest[length..].trim_start();
    }
    tokens
}

/// An opcode keeps its dots and double colons, as in `cp.async.cg.shared.global.L2::128B`. A directive ends at a dot.
fn word_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let mut length = 0;
    loop {
        length += match bytes[length..] {
            [b'.', ..] if length > 0 && bytes[0] == b'.' => return length,
            [b':', b':', ..] if length > 0 => 2,
            [byte, ..] if byte.is_ascii_alphanumeric() || b"_$%.".contains(&byte) => 1,
            _ => return length,
        };
    }
}
