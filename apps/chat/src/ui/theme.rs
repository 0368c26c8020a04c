//! Colours, sizes and the app's icon.

use eframe::egui::{
    Color32, Context, CornerRadius, FontFamily, FontId, IconData, Shadow, Stroke, Style, TextStyle, Theme,
    ThemePreference, Ui, pos2, vec2,
};

use crate::preferences::{self, Preferences};

pub const BODY: f32 = 15.0;
pub const SMALL: f32 = 12.5;
pub const CODE: f32 = 13.0;

pub struct Palette {
    pub page: Color32,
    pub sidebar: Color32,
    pub sunken: Color32,
    pub raised: Color32,
    pub hover: Color32,
    pub border: Color32,
    pub text: Color32,
    pub weak: Color32,
    /// Behind white text.
    pub accent: Color32,
    pub link: Color32,
    pub code: Color32,
    pub good: Color32,
    pub warning: Color32,
    pub error: Color32,
}

const fn rgb(hex: u32) -> Color32 {
    Color32::from_rgb((hex >> 16) as u8, (hex >> 8) as u8, hex as u8)
}

const LIGHT: Palette = Palette {
    page: rgb(0xffffff),
    sidebar: rgb(0xf6f7f9),
    sunken: rgb(0xf8f9fb),
    raised: rgb(0xeef0f4),
    hover: rgb(0xe5e8ee),
    border: rgb(0xdadee5),
    text: rgb(0x1b1f27),
    weak: rgb(0x5b6472),
    accent: rgb(0x3560dd),
    link: rgb(0x2a53cc),
    code: rgb(0xa23a1e),
    good: rgb(0x17713f),
    warning: rgb(0x855900),
    error: rgb(0xb92626),
};

const DARK: Palette = Palette {
    page: rgb(0x1b1d22),
    sidebar: rgb(0x15171b),
    sunken: rgb(0x131519),
    raised: rgb(0x282b33),
    hover: rgb(0x31353f),
    border: rgb(0x363a45),
    text: rgb(0xe4e7ed),
    weak: rgb(0x9aa3b2),
    accent: rgb(0x3f68e0),
    link: rgb(0x8cabff),
    code: rgb(0xf0a985),
    good: rgb(0x62cc8e),
    warning: rgb(0xe6b450),
    error: rgb(0xff8a80),
};

impl Palette {
    pub fn of(ui: &Ui) -> &'static Palette {
        if ui.visuals().dark_mode { &DARK } else { &LIGHT }
    }
}

pub fn bold() -> FontFamily {
    FontFamily::Name("bold".into())
}

pub fn install(context: &Context) {
    context.style_mut_of(Theme::Light, |style| paint(style, &LIGHT));
    context.style_mut_of(Theme::Dark, |style| paint(style, &DARK));
}

/// The theme comes from the preferences. The zoom goes to them, since egui's own shortcuts change it.
pub fn follow(context: &Context, preferences: &mut Preferences) {
    let wanted = match preferences.theme {
        preferences::Theme::System => ThemePreference::System,
        preferences::Theme::Light => ThemePreference::Light,
        preferences::Theme::Dark => ThemePreference::Dark,
    };
    if context.options(|options| options.theme_preference) != wanted {
        context.set_theme(wanted);
        context.request_discard("the theme has changed");
    }
    preferences.zoom = context.zoom_factor();
}

fn paint(style: &mut Style, palette: &Palette) {
    style.text_styles = [
        (TextStyle::Body, FontId::proportional(BODY - 1.0)),
        (TextStyle::Button, FontId::proportional(BODY - 1.0)),
        (TextStyle::Small, FontId::proportional(SMALL)),
        (TextStyle::Monospace, FontId::monospace(CODE)),
        (TextStyle::Heading, FontId::new(24.0, bold())),
    ]
    .into();
    let spacing = &mut style.spacing;
    // The transcript would bounce off its end whenever a message turned out shorter than was guessed.
    spacing.scroll.kinetic.rubber_band = false;
    (spacing.item_spacing, spacing.button_padding, spacing.interact_size.y) = (vec2(8.0, 6.0), vec2(10.0, 5.0), 28.0);
    (spacing.icon_width, spacing.icon_width_inner, spacing.slider_rail_height, spacing.icon_spacing) =
        (16.0, 9.0, 4.0, 8.0);

    let visuals = &mut style.visuals;
    (visuals.panel_fill, visuals.window_fill, visuals.extreme_bg_color) = (palette.page, palette.page, palette.raised);
    (visuals.faint_bg_color, visuals.text_edit_bg_color) = (palette.raised.gamma_multiply(0.6), Some(palette.page));
    (visuals.hyperlink_color, visuals.weak_text_color) = (palette.link, Some(palette.weak));
    (visuals.selection.bg_fill, visuals.selection.stroke) =
        (palette.accent.gamma_multiply(0.24), Stroke::new(1.0, palette.link));
    (visuals.window_stroke, visuals.slider_trailing_fill) = (Stroke::new(1.0, palette.border), true);
    (visuals.menu_corner_radius, visuals.window_corner_radius) = (CornerRadius::same(8), CornerRadius::same(10));
    visuals.popup_shadow = Shadow { offset: [0, 4], blur: 16, spread: 0, color: Color32::from_black_alpha(36) };
    // A blinking cursor would redraw an idle window twice a second.
    (visuals.text_cursor.blink, visuals.text_cursor.stroke) = (false, Stroke::new(1.5, palette.text));
    let widgets = &mut visuals.widgets;
    for (widget, fill, edge) in [
        (&mut widgets.noninteractive, palette.page, palette.border),
        (&mut widgets.inactive, palette.raised, palette.border),
        (&mut widgets.hovered, palette.hover, palette.border),
        (&mut widgets.open, palette.hover, palette.border),
        // This is also how the keyboard's focus shows.
        (&mut widgets.active, palette.hover, palette.link),
    ] {
        (widget.bg_fill, widget.weak_bg_fill, widget.bg_stroke) = (fill, fill, Stroke::new(1.0, edge));
        (widget.fg_stroke, widget.corner_radius, widget.expansion) =
            (Stroke::new(1.3, palette.text), CornerRadius::same(6), 0.0);
    }
}

/// Three bars in step, on a rounded square.
pub fn icon() -> IconData {
    const SIDE: u32 = 128;
    let pixel = |index: u32| {
        let at = pos2((index % SIDE) as f32 + 0.5, (index / SIDE) as f32 + 0.5);
        let cover = |centre, core, radius: f32| {
            (radius + 0.5 - eframe::egui::Rect::from_center_size(centre, core).distance_to_pos(at)).clamp(0.0, 1.0)
        };
        let bars: f32 = [-1.0, 0.0, 1.0]
            .map(|step| cover(pos2(64.0 + 10.0 * step, 64.0 + 24.0 * step), vec2(44.0, 0.0), 7.5))
            .iter()
            .sum();
        let [red, green, blue, _] = LIGHT.accent.lerp_to_gamma(Color32::WHITE, bars).to_array();
        [red, green, blue, (255.0 * cover(pos2(64.0, 64.0), vec2(64.0, 64.0), 26.0)) as u8]
    };
    IconData { rgba: (0..SIDE * SIDE).flat_map(pixel).collect(), width: SIDE, height: SIDE }
}
