//! Sending, stopping, editing and searching.

use std::fs;

use eframe::egui::{Event, ImeEvent, Key, Modifiers, OutputCommand};
use egui_kittest::kittest::Queryable;
use lockstep::{Device, Engine, Message, Request};
use tempfile::TempDir;

use super::support::*;
use crate::chat::Ending;

#[test]
fn a_reply_is_the_engines_and_its_record_makes_it_again() {
    let (mut window, _data) = tiny();
    window.click("Chat settings");
    window.fill("System prompt", "Be brief");
    window.ask("Hello");
    let (texts, settings) = (window.texts(), window.record().settings);
    let engine = Engine::builder(fixture("llama")).device(Device::Cpu).load().unwrap();
    let mut sampling = lockstep::Sampling::default();
    (sampling.temperature, sampling.top_p) = (settings.temperature, settings.top_p);
    let request =
        Request::chat([Message::system("Be brief"), Message::user("Hello")]).sampling(sampling).max_tokens(12);
    let expected = engine.submit(request.seed(settings.seed.unwrap().into())).unwrap().complete().unwrap();
    assert_eq!(texts, ["Hello", &expected.text]);
    assert!(window.shows(&format!("{} of 1024 tokens", expected.finish.prompt_tokens + expected.tokens.len())));

    window.app().chat.settings.system.clear();
    window.click("Details");
    window.click("Regenerate with this seed and these settings");
    window.settle();
    assert!(window.shows("2 / 2") && window.texts() == texts);
    window.click("Regenerate");
    window.settle();
    assert!(window.shows("3 / 3") && window.record().settings.seed != settings.seed);
}

#[test]
fn stopping_keeps_the_text_and_frees_the_engine() {
    let (data, model) = (TempDir::new().unwrap(), endless(1 << 19));
    let mut window = Window::open(data.path(), Some(model.path()));
    for stop in [(|window| window.click("Stop")) as fn(&mut Window), |window| window.press(Key::Escape)] {
        window.send("Go on");
        window.until(|state| state.chat.last().is_some_and(|last| last.reply.is_some() && !last.text.is_empty()));
        stop(&mut window);
        window.until(|state| state.live.is_empty() && state.models.engine().unwrap().stats().running == 0);
        assert_eq!(window.record().ending, Ending::Stopped);
        let saved = store(data.path()).load(window.app().chat.id.unwrap()).unwrap();
        assert!(saved.branch().map(|message| &message.text).eq(&window.texts()));
        window.click("New chat");
    }
}

#[test]
fn a_long_prompt_shows_its_progress_and_another_model_ends_its_reply() {
    let (data, model) = (TempDir::new().unwrap(), endless(1 << 19));
    let mut window = Window::open(data.path(), Some(model.path()));
    window.until(|state| state.models.engine().is_some());
    let engine = window.app().models.engine().unwrap().clone();
    window.app().chat.settings.system = "1".repeat(400_000);
    window.send("Go on");
    window.until(|state| state.live.values().any(|live| live.prefill().is_some()));
    assert!(window.shows("Reading the chat: "));
    assert!(!window.app().take_dropped(&fixture("llama.json")) && window.app().is_answering());
    window.app().choose(fixture("llama").to_str().unwrap());
    window.until(|state| state.models.engine().is_some() && state.live.is_empty());
    assert!(window.record().ending == Ending::Stopped && !engine.is_healthy());

    window.app().models.engine().unwrap().shut_down();
    window.run_steps(3);
    window.click("Try again");
    window.until(|state| state.models.engine().is_some_and(Engine::is_healthy));
}

#[test]
fn editing_keeps_the_earlier_branch() {
    let (mut window, data) = tiny();
    window.ask("One");
    window.ask("Two");
    let before = window.texts();
    window.get_all_by_label("Edit and resend").next().unwrap().click_accesskit();
    window.run_steps(3);
    window.fill("Edited message", "Uno");
    window.click("Resend");
    window.settle();
    assert!(window.texts().len() == 2 && window.texts()[0] == "Uno" && window.shows("2 / 2"));
    window.click("Previous version");
    assert_eq!(window.texts(), before);

    drop(window);
    let mut window = Window::open(data.path(), None);
    window.click("One");
    assert_eq!(window.texts(), before);
    window.click("Next version");
    assert_eq!(window.texts()[0], "Uno");
    window.until(|state| state.models.engine().is_some());
}

#[test]
fn searching_looks_in_every_message_whatever_its_case() {
    let (mut window, _data) = tiny();
    window.ask("Trees");
    window.ask("What of the ÉCOLE at 100%?");
    window.key_press_modifiers(Modifiers::COMMAND, Key::N);
    window.run_steps(3);
    window.ask("Rivers");
    for (search, expected) in
        [("", &["Rivers", "Trees"][..]), ("rivers", &["Rivers"]), ("%_' OR 1", &[]), ("école at 100%", &["Trees"])]
    {
        window.fill("Search chats", search);
        window.until(|state| !state.is_searching());
        assert!(window.app().listed.iter().map(|chat| &chat.title).eq(expected), "{search}");
    }
    window.click("Trees");
    assert!(window.shows("ÉCOLE") && !window.shows("Rivers"));
}

#[test]
fn a_chat_is_renamed_deleted_and_brought_back() {
    let (mut window, data) = tiny();
    window.ask("A secret question");
    window.click("More for A secret question");
    window.click("Rename");
    window.event(Event::Text("Plans".into()));
    window.run_steps(2);
    window.press(Key::Enter);
    let texts = window.texts();
    for then in ["Undo", "Delete for good"] {
        assert_eq!((window.texts(), &*window.app().chat.title), (texts.clone(), "Plans"));
        window.click("More for Plans");
        window.click("Delete");
        // Another copy of the app does not make the deletion final.
        drop(Window::open(data.path(), None));
        assert!(window.app().listed.is_empty() && window.texts().is_empty());
        window.click(then);
    }
    for file in fs::read_dir(data.path()).unwrap() {
        assert!(!fs::read(file.unwrap().path()).unwrap().windows(6).any(|bytes| bytes == b"secret"));
    }
}

#[test]
fn a_chat_that_outgrows_the_context_is_cut_only_when_the_user_says() {
    let (data, model) = (TempDir::new().unwrap(), endless(256));
    let mut window = Window::open(data.path(), Some(model.path()));
    window.ask(&"1".repeat(150));
    window.ask(&"2".repeat(100));
    assert!(window.shows("longer than the model can hold") && window.record().ending == Ending::ContextFull);
    window.click("Leave out the oldest messages");
    window.settle();
    assert_eq!((window.record().left_out, window.record().tokens, window.texts().len()), (2, 12, 4));
    assert!(window.shows("no longer sees") && !window.shows("longer than the model can hold"));
    window.ask(&"3".repeat(300));
    window.click("Leave out the oldest messages");
    window.settle();
    assert!(window.shows("Even the last message"));
    window.click("Start a new chat");
    assert_eq!(window.get_by_label("Message").value().unwrap(), "3".repeat(300));
}

#[test]
fn a_chat_opens_at_its_end_with_its_own_draft_however_wrong_the_guessed_heights_are() {
    let (mut window, _data) = tiny();
    window.ask("Long");
    window.ask(&"iii ".repeat(10_000));
    window.fill("Message", "Unsent");
    window.click("New chat");
    assert_eq!(window.get_by_label("Message").value().unwrap(), "");
    window.click("Long");
    let (last, composer) =
        (window.get_all_by_label("Regenerate").last().unwrap().rect(), window.get_by_label("Message"));
    assert!(last.top() > 700.0 && last.bottom() < composer.rect().top(), "{last:?}");
    assert_eq!(composer.value().unwrap(), "Unsent");
    window.press(Key::PageUp);
    window.click("Go to the latest message");
    assert_eq!(window.get_all_by_label("Regenerate").last().unwrap().rect(), last);
}

#[test]
fn thinking_is_folded_away_and_can_be_opened() {
    let (data, model) = (TempDir::new().unwrap(), endless(1024));
    fs::copy(fixture("templates/qwen_xml.jinja"), model.path().join("chat_template.jinja")).unwrap();
    let mut window = Window::open(data.path(), Some(model.path()));
    window.ask("Hm");
    assert!(!window.app().chat.last().unwrap().reasoning.is_empty() && window.texts()[1].is_empty());
    let id = window.app().chat.last().unwrap().id;
    window.app().chat.get_mut(id).unwrap().reasoning += "\n\nA private thought";
    window.run_steps(2);
    assert!(!window.shows("A private thought"));
    window.click("Show thinking");
    assert!(window.shows("A private thought"));
}

#[test]
fn enter_does_not_send_with_shift_or_during_composition() {
    let (mut window, _data) = tiny();
    window.app().chat.settings.max_tokens = Some(1);
    window.fill("Message", "a");
    window.key_press_modifiers(Modifiers::SHIFT, Key::Enter);
    window.event(Event::Ime(ImeEvent::Preedit { text: "とう".into(), active_range_chars: None }));
    window.press(Key::Enter);
    window.event(Event::Ime(ImeEvent::Commit("東".into())));
    window.run_steps(2);
    assert!(window.texts().is_empty());
    window.press(Key::Enter);
    assert_eq!(window.texts()[0], "a\n東");
}

#[test]
fn a_message_is_copied_and_every_screen_comes_to_rest_with_its_controls_named() {
    let (mut window, _data) = tiny();
    window.ask("Copy me");
    window.get_by_label("Copy message").click_accesskit();
    window.step();
    assert_eq!(window.output().platform_output.commands, [OutputCommand::CopyText("Copy me".into())]);
    for place in [
        "Chat settings",
        "Models",
        "Settings",
        "Share the model as a local server",
        "Chat with a remote server",
        "New chat",
    ] {
        window.app().preferences.port = 0;
        window.click(place);
        window.until(|state| !state.models.is_listing());
        window.run_steps(8);
        // This fails on a control with no name.
        window.run();
        assert!(!window.ctx.has_requested_repaint(), "{place}: {:?}", window.ctx.repaint_causes());
    }
}
