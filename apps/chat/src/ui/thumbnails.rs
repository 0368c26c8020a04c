//! A row of a message's images.

use std::sync::Arc;

use eframe::egui::{Align, ColorImage, Image, Layout, TextureHandle, TextureOptions, Ui, vec2};
use lucide_icons::Icon;

use super::widgets::icon_button;
use crate::attachment::Attachment;

/// In points.
const SENT_SIDE: f32 = 128.0;
const UNSENT_SIDE: f32 = 56.0;

/// The textures of the images that were last shown.
#[derive(Default)]
pub struct Thumbnails(Vec<(Arc<Attachment>, TextureHandle)>);

impl Thumbnails {
    /// Above a question, and on its side.
    pub fn show_sent(&mut self, ui: &mut Ui, images: &[Arc<Attachment>]) {
        self.load(ui, images);
        let across = ((ui.available_width() / (SENT_SIDE + ui.spacing().item_spacing.x)) as usize).max(1);
        for row in self.0.chunks(across) {
            ui.allocate_ui_with_layout(vec2(ui.available_width(), 0.0), Layout::right_to_left(Align::Min), |ui| {
                row.iter().rev().for_each(|shown| thumbnail(ui, shown, SENT_SIDE));
            });
        }
    }

    /// Each with a button that takes it away.
    pub fn show_unsent(&mut self, ui: &mut Ui, images: &mut Vec<Arc<Attachment>>) {
        self.load(ui, images);
        if images.is_empty() {
            return;
        }
        ui.horizontal_wrapped(|ui| {
            for shown @ (image, _) in &self.0 {
                thumbnail(ui, shown, UNSENT_SIDE);
                if icon_button(ui, Icon::X, &format!("Remove {}", image.name)).clicked() {
                    images.retain(|other| !Arc::ptr_eq(other, image));
                }
            }
        });
    }

    fn load(&mut self, ui: &Ui, images: &[Arc<Attachment>]) {
        if self.0.iter().map(|(image, _)| Arc::as_ptr(image)).eq(images.iter().map(Arc::as_ptr)) {
            return;
        }
        let texture = |image: &Attachment| {
            let height = image.thumbnail.len() / (3 * image.width);
            let pixels = ColorImage::from_rgb([image.width, height], &image.thumbnail[..3 * image.width * height]);
            ui.ctx().load_texture("thumbnail", pixels, TextureOptions::LINEAR)
        };
        self.0 = images.iter().map(|image| (image.clone(), texture(image))).collect();
    }
}

fn thumbnail(ui: &mut Ui, (image, texture): &(Arc<Attachment>, TextureHandle), side: f32) {
    let size = texture.size_vec2() * side / texture.size_vec2().max_elem();
    ui.add(Image::new((texture.id(), size)).corner_radius(8).alt_text(&image.name)).on_hover_text(&image.name);
}
