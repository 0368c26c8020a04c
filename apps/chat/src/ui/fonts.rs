//! The system's own interface font, in two weights, ahead of the bundled ones. eframe adds fallbacks for other scripts.

use std::sync::Arc;

use eframe::egui::{Context, FontData, FontDefinitions, FontFamily};
use fontique::{Attributes, Collection, CollectionOptions, FontWeight, GenericFamily, QueryStatus, SourceCache};

use super::theme::bold;

pub fn install(context: &Context) {
    let mut fonts = FontDefinitions::default();
    let bundled = fonts.families[&FontFamily::Proportional].clone();
    let mut symbols = FontData::from_static(lucide_icons::LUCIDE_FONT_BYTES);
    // Level with the text beside them.
    symbols.tweak.y_offset_factor = 0.06;
    fonts.font_data.insert("icons".into(), Arc::new(symbols));
    fonts.families.insert(icons(), vec!["icons".into()]);
    let (mut system, mut files) = (Collection::new(CollectionOptions::default()), SourceCache::default());
    for (family, weight) in [(FontFamily::Proportional, FontWeight::NORMAL), (bold(), FontWeight::SEMI_BOLD)] {
        let mut names = bundled.clone();
        if let Some(font) = interface_font(&mut system, &mut files, weight) {
            let name = format!("system {family}");
            fonts.font_data.insert(name.clone(), Arc::new(font));
            names.insert(0, name);
        }
        fonts.families.insert(family, names);
    }
    context.set_fonts(fonts);
}

pub fn icons() -> FontFamily {
    FontFamily::Name("icons".into())
}

fn interface_font(system: &mut Collection, files: &mut SourceCache, weight: FontWeight) -> Option<FontData> {
    let (mut query, mut found) = (system.query(files), None);
    query.set_families([GenericFamily::SystemUi, GenericFamily::SansSerif]);
    query.set_attributes(Attributes { weight, ..Attributes::default() });
    query.matches_with(|font| {
        if font.charmap().and_then(|characters| characters.map('a')).is_none() {
            return QueryStatus::Continue;
        }
        let data = found.insert(FontData::from_blob(font.blob.clone().into_raw_parts().0, font.index));
        // A variable font is one file for all weights.
        data.tweak.coords.push(b"wght", weight.value());
        QueryStatus::Stop
    });
    found
}
