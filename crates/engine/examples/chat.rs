//! Asks one question and prints the answer as it comes.

use lockstep::{Engine, Event, Message, Request};

fn main() -> Result<(), lockstep::Error> {
    let engine = Engine::builder("HuggingFaceTB/SmolLM2-135M-Instruct").load()?;
    let request = Request::chat([Message::user("Why is the sky blue?")]).temperature(0.7).seed(1).max_tokens(100);
    for event in engine.submit(request)? {
        if let Event::Text(text) = event? {
            print!("{text}");
        }
    }
    Ok(())
}
