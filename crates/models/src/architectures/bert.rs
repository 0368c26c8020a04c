//! BERT, as an embedding model. Its norms come after each sum, and not before each block.

use lockstep_core::Sight;
use serde_json::json;

use super::{Architecture, Encoded, Read};
use crate::{
    Embedder, Error, Intake, Words,
    blocks::{Builder, Built, Classic, Keys},
    checkpoint::Checkpoint,
    config::Config,
};

struct Bert {
    stack: Classic,
    positions: usize,
    token_types: usize,
}

pub fn read(config: &Config) -> Read {
    let config = &config.with_defaults(json!({
        "hidden_act": "gelu", "layer_norm_eps": 1e-12, "max_position_embeddings": 512, "type_vocab_size": 2, "vocab_size": 30_522,
    }));
    config.allow_only("position_embedding_type", &[json!("absolute")])?;
    config.allow_only("is_decoder", &[json!(false)])?;
    let classes = config.optional::<Vec<String>>("architectures")?.unwrap_or_default();
    if let Some(class) = classes.iter().find(|class| class.ends_with("Classification") || class.ends_with("Answering"))
    {
        return Err(config.unsupported(format!("a model of class {class:?}"), "BERT for embeddings alone"));
    }
    let (positions, token_types) =
        (config.needed_size("max_position_embeddings")?, config.needed_size("type_vocab_size")?);
    Ok(Box::new(Bert { stack: Classic::read(config, Keys::USUAL)?, positions, token_types }))
}

impl Architecture for Bert {
    fn context(&self) -> usize {
        self.positions
    }

    fn continues_text(&self) -> bool {
        false
    }

    fn encoder(&self, checkpoint: &mut Checkpoint) -> Encoded {
        ["pooler.", "cls.", "embeddings.position_ids"].into_iter().for_each(|unused| checkpoint.ignore_under(unused));
        let sizes = self.stack.sizes;
        let mut table = |kind: &str, rows| {
            checkpoint.unrounded(&format!("embeddings.{kind}_embeddings.weight"), &[rows, sizes.width])
        };
        // Every token is of the first type.
        let first_type = table("token_type", self.token_types)?.selected(self.positions, |_| 0);
        let words =
            Words::new(table("word", sizes.vocabulary)?, 1.0, vec![first_type, table("position", self.positions)?]);
        Ok((None, Intake::Embedding(Embedder::read(&checkpoint.path, words, self.positions)?)))
    }

    fn graph(&self, checkpoint: &mut Checkpoint) -> Result<Built, Error> {
        let (stack, mut m) = (&self.stack, Builder::encoder(checkpoint, self.stack.sizes, ""));
        let (x, scoring) = (m.graph.given(0, stack.sizes.width), stack.scoring(&mut m, Sight::Whole));
        let mut x = m.layer_norm(x, "embeddings.LayerNorm")?;
        for layer in 0..stack.sizes.layers {
            m.enter(format!("encoder.layer.{layer}."));
            let qkv =
                stack.project(&mut m, x, ["attention.self.query", "attention.self.key", "attention.self.value"])?;
            let h = stack.attend(&mut m, qkv, scoring)?;
            x = stack.add(&mut m, x, h, "attention.output.dense")?;
            x = m.layer_norm(x, "attention.output.LayerNorm")?;

            x = stack.add_mlp(&mut m, x, x, ["intermediate.dense", "output.dense"])?;
            x = m.layer_norm(x, "output.LayerNorm")?;
        }
        Ok(m.finish())
    }
}
