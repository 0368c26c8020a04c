//! `lockstep-chat`: opens the window.

#![windows_subsystem = "windows"]

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;
use eframe::{NativeOptions, egui::ViewportBuilder};
use lockstep_chat::App;

const TITLE: &str = "Lockstep Chat";

/// Chat with a language model that runs on this computer.
#[derive(Parser)]
#[command(name = "lockstep-chat", version)]
struct Flags {
    /// A Hugging Face id, a folder or a file to load [default: the model used last]
    model: Option<String>,
    /// Where chats and settings are kept [default: the platform's data folder]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

fn main() -> ExitCode {
    let Flags { model, data_dir } = Flags::parse();
    let folder = data_dir.or_else(|| Some(directories::ProjectDirs::from("", "", TITLE)?.data_local_dir().into()));
    let viewport = ViewportBuilder::default()
        .with_app_id("lockstep-chat")
        .with_icon(App::icon())
        .with_inner_size([1120.0, 700.0])
        .with_min_inner_size([640.0, 440.0]);
    let open = Box::new(|creation: &eframe::CreationContext<'_>| {
        Ok(Box::new(App::new(&creation.egui_ctx, folder.as_deref(), model.as_deref())) as Box<dyn eframe::App>)
    });
    let Err(cause) = eframe::run_native(TITLE, NativeOptions { viewport, ..NativeOptions::default() }, open) else {
        return ExitCode::SUCCESS;
    };
    let message =
        format!("cannot open a window: {cause}; it needs a desktop, and a Vulkan, OpenGL, Metal or DirectX 12 driver");
    eprintln!("error: {message}");
    // There, a program with a window has no console.
    if cfg!(windows) {
        rfd::MessageDialog::new().set_title(TITLE).set_description(message).show();
    }
    ExitCode::FAILURE
}
