//! Rewrites the syntax that transformers' Jinja reads differently from MiniJinja: line endings and `{% generation %}`.
//!
//! Line numbers and whitespace control are kept, and a tag quoted in a string, a comment or a raw block is left alone.
//! Malformed text passes through for the compiler to report.

pub(super) fn translate(source: &str) -> String {
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    let mut out = String::with_capacity(source.len());
    let mut rest = source.as_str();
    while let Some(start) = rest.find('{') {
        out.push_str(&rest[..start]);
        rest = &rest[start..];
        let mut len = tag_len(rest).unwrap_or(rest.len());
        match statement(&rest[..len]) {
            // The block only marks text for training. Like `with`, it renders its body in a scope of its own.
            Some("generation" | "endgeneration") => out.push_str(&rest[..len].replace("generation", "with")),
            Some("raw") => {
                len = raw_len(rest).unwrap_or(rest.len());
                out.push_str(&rest[..len]);
            }
            _ => out.push_str(&rest[..len]),
        }
        rest = &rest[len..];
    }
    out + rest
}

/// The length of the tag that opens `text`, 1 for a lone brace, or `None` if the tag is never closed.
fn tag_len(text: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    let close = match bytes.get(1) {
        Some(b'#') => return text[2..].find("#}").map(|at| at + 4),
        Some(b'%') => b"%}",
        Some(b'{') => b"}}",
        _ => return Some(1),
    };
    let (mut at, mut quote, mut braces) = (2, None, 0usize);
    loop {
        match (quote, *bytes.get(at)?) {
            (Some(_), b'\\') => at += 1,
            (Some(open), byte) if byte == open => quote = None,
            (Some(_), _) => {}
            (None, _) if braces == 0 && bytes[at..].starts_with(close) => return Some(at + 2),
            (None, byte @ (b'"' | b'\'')) => quote = Some(byte),
            (None, b'{') => braces += 1,
            (None, b'}') => braces = braces.saturating_sub(1),
            (None, _) => {}
        }
        at += 1;
    }
}

/// The length up to the tag that ends a raw block.
fn raw_len(text: &str) -> Option<usize> {
    let ends_raw = |tag: &str| tag.find("%}").is_some_and(|end| statement(&tag[..end + 2]) == Some("endraw"));
    text.match_indices("{%").map(|(at, _)| at).find(|&at| ends_raw(&text[at..]))
}

/// What stands between `{%` and `%}`, without whitespace control.
fn statement(tag: &str) -> Option<&str> {
    Some(tag.strip_prefix("{%")?.strip_suffix("%}")?.trim_matches(['-', '+']).trim())
}
