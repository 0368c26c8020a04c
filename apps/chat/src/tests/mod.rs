//! The whole app, driven through its accessibility tree, against the real engine with a tiny model.

mod chatting;
mod connections;
mod images;
mod models;
mod storage;
mod support;
