//! Draws blocks.

use eframe::egui::{
    Align, Align2, FontFamily, FontId, Frame, Grid, Label, Layout, Margin, Rect, ScrollArea, Stroke, TextFormat, Ui,
    UiBuilder, pos2, text::LayoutJob, vec2,
};

use super::{
    Document, Highlighter,
    parse::{Block, Kind, Span, parse},
};
use crate::ui::{
    theme::{BODY, CODE, Palette, bold},
    widgets::{copy_button, small},
};

const LIST_INDENT: f32 = 26.0;
const QUOTE_INDENT: f32 = 14.0;
/// Deeper nesting is drawn at this depth.
const MOST_INDENTS: usize = 6;
const LINE_HEIGHT: f32 = 1.5;

impl Document {
    /// `text` may only ever have grown since the last call.
    pub fn show(&mut self, ui: &mut Ui, text: &str) {
        if std::mem::replace(&mut self.bytes, text.len()) != text.len() {
            self.blocks = parse(text);
            let code_blocks = self.blocks.iter().filter(|block| matches!(block.kind, Kind::Code { .. }));
            self.highlighters.resize_with(code_blocks.count(), Highlighter::default);
        }
        let mut highlighters = self.highlighters.iter_mut();
        for (index, block) in self.blocks.iter().enumerate() {
            let highlighter = matches!(block.kind, Kind::Code { .. }).then(|| highlighters.next()).flatten();
            let follows_item = index > 0 && block.lists > 0 && self.blocks[index - 1].lists > 0;
            ui.add_space(if index == 0 || follows_item { 0.0 } else { 6.0 });
            indented(ui, index, block, |ui| match &block.kind {
                Kind::Text(spans, heading) => paragraph(ui, spans, *heading),
                Kind::Code { language, code } => code_block(ui, language, code, highlighter),
                Kind::Table(rows) => table(ui, rows),
                Kind::Rule => _ = ui.separator(),
            });
        }
    }
}

fn indented(ui: &mut Ui, index: usize, block: &Block, contents: impl FnOnce(&mut Ui)) {
    let (mut area, palette) = (ui.available_rect_before_wrap(), Palette::of(ui));
    let (left, quotes) = (area.left(), block.quotes.min(MOST_INDENTS));
    area.min.x += QUOTE_INDENT * quotes as f32 + LIST_INDENT * block.lists.min(MOST_INDENTS) as f32;
    let used = ui.scope_builder(UiBuilder::new().id_salt(index).max_rect(area), contents).response.rect;
    if let Some(marker) = &block.marker {
        ui.painter().text(
            pos2(area.left() - 7.0, used.top() + 1.0),
            Align2::RIGHT_TOP,
            marker,
            FontId::proportional(BODY),
            palette.weak,
        );
    }
    for bar in (0..quotes).map(|depth| left + QUOTE_INDENT * depth as f32) {
        ui.painter().rect_filled(Rect::from_x_y_ranges(bar..=bar + 3.0, used.y_range()), 1.0, palette.border);
    }
}

fn paragraph(ui: &mut Ui, spans: &[Span], heading: Option<usize>) {
    let (palette, colour) = (Palette::of(ui), ui.visuals().text_color());
    let size = BODY * heading.map_or(1.0, |level| [1.45, 1.25, 1.1].get(level - 1).copied().unwrap_or(1.0));
    let job = |spans: &[Span]| {
        let mut job = LayoutJob::default();
        for Span { text, style } in spans {
            let family = if style.bold || heading.is_some() { bold() } else { FontFamily::Proportional };
            let color = if style.link.is_some() { palette.link } else { colour };
            let mut format = TextFormat {
                font_id: FontId::new(size, family),
                color,
                italics: style.italic,
                line_height: Some((size * LINE_HEIGHT).round()),
                ..TextFormat::default()
            };
            if style.code {
                (format.font_id, format.color) = (FontId::monospace(size * 0.93), palette.code);
            }
            format.strikethrough = if style.struck { Stroke::new(1.0, color) } else { Stroke::NONE };
            job.append(text, 0.0, format);
        }
        job
    };
    if spans.iter().all(|span| span.style.link.is_none()) {
        ui.add(Label::new(job(spans)).wrap());
        return;
    }
    ui.horizontal_wrapped(|ui| {
        (ui.spacing_mut().item_spacing, ui.spacing_mut().interact_size.y) = (vec2(0.0, 0.0), 0.0);
        for run in spans.chunk_by(|a, b| a.style.link == b.style.link) {
            match &run[0].style.link {
                Some(url) => _ = ui.hyperlink_to(job(run), url).on_hover_text(url),
                None => _ = ui.label(job(run)),
            }
        }
    });
}

fn code_block(ui: &mut Ui, language: &str, code: &str, highlighter: Option<&mut Highlighter>) {
    let palette = Palette::of(ui);
    let frame = Frame::new().fill(palette.sunken).stroke(Stroke::new(1.0, palette.border)).corner_radius(8);
    frame.inner_margin(Margin { left: 14, right: 6, top: 4, bottom: 12 }).show(ui, |ui| {
        ui.spacing_mut().item_spacing.y = 2.0;
        ui.horizontal(|ui| {
            ui.label(small(ui, language.chars().take(24).collect::<String>()));
            ui.with_layout(Layout::right_to_left(Align::Center), |ui| copy_button(ui, "Copy code", code));
        });
        let format = |color| TextFormat {
            font_id: FontId::monospace(CODE),
            color,
            line_height: Some((CODE * 1.45).round()),
            ..TextFormat::default()
        };
        let mut job = LayoutJob::default();
        if let Some(highlighter) = highlighter {
            if !highlighter.advance(language, code, ui.visuals().dark_mode) {
                ui.ctx().request_repaint();
            }
            for (range, colour) in highlighter.runs() {
                if range.start > job.text.len() {
                    job.append(&code[job.text.len()..range.start], 0.0, format(palette.text));
                }
                job.append(&code[range.clone()], 0.0, format(*colour));
            }
        }
        job.append(&code[job.text.len()..], 0.0, format(palette.text));
        ScrollArea::horizontal().auto_shrink([false, true]).show(ui, |ui| ui.add(Label::new(job).extend()));
    });
}

fn table(ui: &mut Ui, rows: &[Vec<Vec<Span>>]) {
    let columns = rows.first().map_or(1, Vec::len).max(1) as f32;
    let widest = (ui.available_width() / columns - 2.0).max(140.0);
    let frame = Frame::new().stroke(Stroke::new(1.0, Palette::of(ui).border)).corner_radius(8);
    let cells = |ui: &mut Ui| {
        for (index, row) in rows.iter().enumerate() {
            for cell in row {
                Frame::new()
                    .inner_margin(Margin::symmetric(12, 4))
                    .show(ui, |ui| paragraph(ui, cell, (index == 0).then_some(6)));
            }
            ui.end_row();
        }
    };
    let grid = Grid::new("table").striped(true).spacing([0.0, 0.0]).max_col_width(widest);
    ScrollArea::horizontal()
        .show(ui, |ui| frame.inner_margin(Margin::symmetric(0, 4)).show(ui, |ui| grid.show(ui, cells)));
}
