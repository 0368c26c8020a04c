//! Readies a JSON Schema for the compiler.

use serde_json::{Map, Value, json};

use super::failure;
use crate::{Error, Tool};

/// In all of a schema. The compiler's time grows with the square of each.
const LIMITS: [(&str, usize); 2] = [("properties", 2000), ("patternProperties", 32)];
/// Each part of a schema that has a reference gets its own copy of the definitions.
const MOST_COPIED_BYTES: usize = 1 << 20;
/// The greatest whole number that every JSON reader holds exactly.
const GREATEST: i64 = 1 << 53;
/// These say what a string is for, and any string will do.
const FREE_FORMATS: [&str; 5] = ["binary", "directory-path", "file-path", "password", "path"];

const ONE_OR_MANY: [&str; 6] = ["additionalProperties", "items", "prefixItems", "allOf", "anyOf", "oneOf"];
const BY_NAME: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];

/// Rewrites what is common in generated schemas and would be refused for no good reason.
pub(super) fn prepare(schema: &Value) -> Result<Value, Error> {
    let (mut schema, mut counts) = (if *schema == true { json!({}) } else { schema.clone() }, [0; LIMITS.len()]);
    let mut unseen = vec![&mut schema];
    while let Some(next) = unseen.pop() {
        match next {
            Value::Array(schemas) => unseen.extend(schemas),
            Value::Object(keywords) => {
                simplify(keywords);
                for ((name, limit), count) in LIMITS.into_iter().zip(&mut counts) {
                    *count += keywords.get(name).and_then(Value::as_object).map_or(0, Map::len);
                    if *count > limit {
                        return Err(failure(format!("a schema may have at most {limit} {name} in all")));
                    }
                }
                for (keyword, value) in keywords {
                    if ONE_OR_MANY.contains(&keyword.as_str()) {
                        unseen.push(value);
                    } else if BY_NAME.contains(&keyword.as_str()) {
                        unseen.extend(value.as_object_mut().into_iter().flat_map(Map::values_mut));
                    }
                }
            }
            _ => {}
        }
    }
    Ok(schema)
}

fn simplify(keywords: &mut Map<String, Value>) {
    keywords.retain(|keyword, value| match keyword.as_str() {
        "uniqueItems" => *value != false,
        "format" => !FREE_FORMATS.iter().any(|format| value == format),
        _ => true,
    });
    // A tag says which case is meant, even where the cases would overlap without it.
    if keywords.remove("discriminator").is_some()
        && !keywords.contains_key("anyOf")
        && let Some(cases) = keywords.remove("oneOf")
    {
        keywords.insert("anyOf".into(), cases);
    }
    for (keyword, edge) in
        [("minimum", -GREATEST), ("exclusiveMinimum", -GREATEST), ("maximum", GREATEST), ("exclusiveMaximum", GREATEST)]
    {
        if let Some(bound) =
            keywords.get_mut(keyword).filter(|bound| bound.as_f64().is_some_and(|bound| bound / edge as f64 > 1.0))
        {
            *bound = edge.into();
        }
    }
}

/// What the `$ref` of `schema` points to.
pub(super) fn referred<'a>(schema: &Value, root: &'a Value) -> Option<&'a Value> {
    root.pointer(schema["$ref"].as_str()?.strip_prefix('#')?)
}

/// Makes schemas of their own from parts of a tool's.
pub(super) struct Excerpts<'a> {
    tool: &'a Tool,
    copied: usize,
}

impl<'a> Excerpts<'a> {
    pub fn of(tool: &'a Tool) -> Self {
        Excerpts { tool, copied: 0 }
    }

    pub fn alone(&mut self, part: &Value) -> Result<Value, Error> {
        let (mut whole, root) = (json!({"allOf": [part]}), &self.tool.parameters);
        if part.to_string().contains(r#""$ref""#) {
            for key in ["$defs", "definitions"].into_iter().filter(|key| root[key].is_object()) {
                whole[key] = root[key].clone();
            }
            self.copied += whole.to_string().len();
        }
        if self.copied > MOST_COPIED_BYTES {
            return Err(failure(format!("the parameters of {} refer to too much", self.tool.name)));
        }
        Ok(whole)
    }
}

/// What is left of a tool's schema that cannot be enforced: its arguments' names and types, and which it needs.
pub(super) fn outline(parameters: &Value) -> Value {
    const TYPES: [&str; 7] = ["string", "integer", "number", "boolean", "array", "object", "null"];
    let typed = |schema: &Value| {
        if TYPES.iter().any(|name| schema["type"] == *name) { json!({"type": schema["type"]}) } else { json!({}) }
    };
    let listed = parameters["properties"].as_object().into_iter().flatten();
    let properties: Map<_, _> = listed.map(|(name, schema)| (name.clone(), typed(schema))).collect();
    let needed = parameters["required"].as_array().into_iter().flatten();
    let required: Vec<_> =
        needed.filter(|name| name.as_str().is_some_and(|name| properties.contains_key(name))).collect();
    json!({"type": "object", "additionalProperties": properties.is_empty(), "properties": properties, "required": required})
}
