use eframe::egui::Context;
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::{
    Document, Highlighter,
    parse::{Kind, parse},
};

/// Each block as its indent, marker and text.
fn outline(text: &str) -> Vec<String> {
    let line = |block: super::Block| {
        let text = match block.kind {
            Kind::Text(spans, _) => spans.into_iter().map(|span| span.text).collect(),
            Kind::Code { language, code } => format!("{language}:{code}"),
            Kind::Table(rows) => format!("{}x{}", rows.len(), rows[0].len()),
            Kind::Rule => "-".into(),
        };
        format!("{}{}{}{text}", ">".repeat(block.quotes), " ".repeat(block.lists), block.marker.unwrap_or_default())
    };
    parse(text).into_iter().map(line).collect()
}

#[test]
fn nested_blocks_are_flattened_in_order() {
    let text = "# T\n3. *a*\nb\n   - c\n     ```rs x\n     d\n     ```\n4. e\n\n> f <b>\n\n|g|h|\n|-|-|\n|1|2|\n\n42.\n\n```py\ncut";
    assert_eq!(outline(text), ["T", " 3.a\nb", "  •c", "  rs:d", " 4.e", ">f <b>", "2x2", " 42.", "py:cut"]);
}

#[test]
fn an_image_is_only_a_link_and_only_the_web_is_linked_to() {
    let blocks =
        parse("![cat](https://a.test/c.png) [x](file:///etc/passwd) [y](http://[/../../etc/passwd) [z](HTTP://b.test)");
    let Kind::Text(spans, _) = &blocks[0].kind else { panic!("{blocks:?}") };
    let links: Vec<_> = spans.iter().map(|span| (&*span.text, span.style.link.as_deref())).collect();
    assert_eq!(links, [("Image: cat", Some("https://a.test/c.png")), (" x y ", None), ("z", Some("http://b.test/"))]);
}

#[test]
fn code_gets_the_same_colours_however_it_arrived() {
    let code = "def f(x):\n    \"\"\"東京\n    more\"\"\"\n    return 1 # one";
    let colours = |ends: &mut dyn Iterator<Item = usize>| {
        let mut highlighter = Highlighter::default();
        ends.for_each(|end| while !highlighter.advance("python", &code[..end], true) {});
        highlighter.runs().cloned().collect::<Vec<_>>()
    };
    let whole = colours(&mut [code.len()].into_iter());
    assert_eq!(whole, colours(&mut (0..=code.len()).filter(|&end| code.is_char_boundary(end))));
    assert!(whole.iter().map(|(_, colour)| colour).collect::<std::collections::HashSet<_>>().len() > 3);
}

const FRAGMENTS: &[&str] = &[
    "\n",
    "\n\n",
    " ",
    "    ",
    "> ",
    "- ",
    "1. ",
    "- [x] ",
    "# ",
    "```",
    "```c\n",
    "`",
    "**",
    "*",
    "~~",
    "|",
    "|-|",
    "---",
    "[a]",
    "(https://a.test)",
    "![",
    "]",
    "<p>",
    "x",
    "東",
    "\"",
];

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 200, ..Config::default() })]

    #[test]
    fn any_text_can_be_drawn_as_it_grows_and_opens_nothing(fragments in prop::collection::vec(prop::sample::select(FRAGMENTS), 1..24)) {
        thread_local!(static CONTEXT: Context = {
            let context = Context::default();
            crate::ui::fonts::install(&context);
            context
        });
        let (context, mut document, mut text) = (CONTEXT.with(Context::clone), Document::default(), String::new());
        for fragment in fragments {
            text += fragment;
            let output = context.run_ui(Default::default(), |ui| document.show(ui, &text));
            let is_quiet = output.platform_output.commands.is_empty();
            output.drop_without_applying_deltas();
            prop_assert!(is_quiet);
        }
    }
}
