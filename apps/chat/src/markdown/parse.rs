//! Flattens Markdown's tree to a list of blocks, so that no depth of nesting can make drawing recurse.

use std::mem::take;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

#[derive(Debug)]
pub struct Block {
    pub kind: Kind,
    /// How many lists it is in, and how many quotations.
    pub lists: usize,
    pub quotes: usize,
    /// The bullet or number, if it starts an item.
    pub marker: Option<String>,
}

#[derive(Debug)]
pub enum Kind {
    /// A paragraph, or a heading of some level.
    Text(Vec<Span>, Option<usize>),
    Code {
        language: String,
        code: String,
    },
    /// The first row is the head.
    Table(Vec<Vec<Vec<Span>>>),
    Rule,
}

#[derive(Debug)]
pub struct Span {
    pub text: String,
    pub style: Style,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Style {
    pub bold: bool,
    pub italic: bool,
    pub struck: bool,
    pub code: bool,
    pub link: Option<String>,
}

#[derive(Default)]
struct Flattener {
    blocks: Vec<Block>,
    spans: Vec<Span>,
    styles: Vec<Style>,
    /// The next number of each open list that has numbers.
    lists: Vec<Option<u64>>,
    quotes: usize,
    marker: Option<String>,
    language: String,
    rows: Vec<Vec<Vec<Span>>>,
}

pub fn parse(text: &str) -> Vec<Block> {
    let mut flat = Flattener::default();
    for event in
        Parser::new_ext(text, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS)
    {
        match event {
            Event::Start(tag) => flat.open(tag),
            Event::End(tag) => flat.close(tag),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => flat.add(&text, false),
            Event::Code(text) => flat.add(&text, true),
            // In a chat, a new line is meant as one.
            Event::SoftBreak | Event::HardBreak => flat.add("\n", false),
            Event::TaskListMarker(done) => flat.marker = Some(if done { "☑" } else { "☐" }.into()),
            Event::Rule => {
                flat.end_text(None);
                flat.push(Kind::Rule);
            }
            _ => {}
        }
    }
    flat.blocks
}

impl Flattener {
    fn open(&mut self, tag: Tag<'_>) {
        let style = self.styles.last().cloned().unwrap_or_default();
        match tag {
            Tag::Emphasis => self.styles.push(Style { italic: true, ..style }),
            Tag::Strong => self.styles.push(Style { bold: true, ..style }),
            Tag::Strikethrough => self.styles.push(Style { struck: true, ..style }),
            Tag::Link { dest_url, .. } => self.styles.push(Style { link: safe(&dest_url), ..style }),
            Tag::Image { dest_url, .. } => {
                self.styles.push(Style { link: safe(&dest_url), ..style });
                self.add("Image: ", false);
            }
            Tag::TableHead | Tag::TableRow => self.rows.push(Vec::new()),
            Tag::TableCell => {}
            block => {
                // The text of a tight list's item has no paragraph around it.
                self.end_text(None);
                self.open_block(block);
            }
        }
    }

    fn open_block(&mut self, tag: Tag<'_>) {
        match tag {
            Tag::BlockQuote(_) => self.quotes += 1,
            Tag::List(first) => self.lists.push(first),
            Tag::CodeBlock(CodeBlockKind::Fenced(info)) => {
                self.language = info.split([' ', ',']).next().unwrap_or("").into()
            }
            Tag::Item => {
                let number =
                    self.lists.last_mut().and_then(Option::as_mut).map(|next| std::mem::replace(next, *next + 1));
                self.marker = Some(number.map_or_else(|| "•".into(), |number| format!("{number}.")));
            }
            _ => {}
        }
    }

    fn close(&mut self, tag: TagEnd) {
        match tag {
            TagEnd::Emphasis | TagEnd::Strong | TagEnd::Strikethrough | TagEnd::Link | TagEnd::Image => {
                drop(self.styles.pop())
            }
            TagEnd::Heading(level) => self.end_text(Some(level as usize)),
            TagEnd::CodeBlock => {
                let code: String = self.spans.drain(..).map(|span| span.text).collect();
                let kind = Kind::Code {
                    language: take(&mut self.language),
                    code: code.strip_suffix('\n').unwrap_or(&code).into(),
                };
                self.push(kind);
            }
            TagEnd::TableCell => self.rows.last_mut().into_iter().for_each(|row| row.push(take(&mut self.spans))),
            TagEnd::Table => {
                let rows = take(&mut self.rows);
                self.push(Kind::Table(rows));
            }
            TagEnd::BlockQuote(_) => self.quotes -= 1,
            TagEnd::List(_) => _ = self.lists.pop(),
            // A reply that is only "42." is an empty item.
            TagEnd::Item if self.marker.is_some() => {
                let spans = take(&mut self.spans);
                self.push(Kind::Text(spans, None));
            }
            _ => self.end_text(None),
        }
    }

    fn add(&mut self, text: &str, code: bool) {
        let style = Style { code, ..self.styles.last().cloned().unwrap_or_default() };
        match self.spans.last_mut().filter(|last| last.style == style) {
            Some(last) => last.text += text,
            None => self.spans.push(Span { text: text.into(), style }),
        }
    }

    fn end_text(&mut self, heading: Option<usize>) {
        if let Some(last) = self.spans.last_mut() {
            last.text.truncate(last.text.trim_end_matches('\n').len());
            let spans = take(&mut self.spans);
            self.push(Kind::Text(spans, heading));
        }
    }

    fn push(&mut self, kind: Kind) {
        self.blocks.push(Block { kind, lists: self.lists.len(), quotes: self.quotes, marker: self.marker.take() });
    }
}

/// Other schemes can start programs or open files, and what does not parse would be taken for a file's path.
fn safe(text: &str) -> Option<String> {
    url::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https" | "mailto")).map(String::from)
}
