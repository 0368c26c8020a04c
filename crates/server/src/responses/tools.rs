//! The tools of a response. Models know only flat functions with JSON arguments, so the other kinds are dressed as those.

use std::collections::HashMap;

use lockstep::{Request, ToolChoice};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    body::{Body, items, needed},
    failure::Failure,
    options,
};

const MAX_NAMESPACE_BYTES: usize = 64;

#[derive(Deserialize)]
#[serde(expecting = "an object with a type")]
struct Tool {
    r#type: String,
    name: Option<String>,
    description: Option<String>,
    parameters: Option<Value>,
    strict: Option<bool>,
    format: Option<Value>,
    tools: Option<Vec<Tool>>,
}

/// What the client calls a tool.
#[derive(Clone, Default)]
pub(super) struct Origin {
    pub name: String,
    pub namespace: Option<String>,
    /// It takes free text, which the model writes as the argument `input`.
    pub custom: bool,
}

/// By the names that the model sees.
pub(super) type Origins = HashMap<String, Origin>;

pub(super) fn flat_name(namespace: Option<&str>, name: &str) -> String {
    namespace.map_or_else(|| name.into(), |namespace| format!("{namespace}.{name}"))
}

pub(super) fn apply(body: &Body<'_>, request: Request) -> Result<(Request, Origins), Failure> {
    let choice = body.get::<Value>("tool_choice")?.unwrap_or("auto".into());
    let name = |entry: &Value| entry["name"].as_str().map(|name| flat_name(entry["namespace"].as_str(), name));
    let allowed: Option<Vec<_>> = choice["tools"].as_array().map(|tools| tools.iter().filter_map(name).collect());
    let mode = options::tool_mode(if allowed.is_some() { &choice["mode"] } else { &choice });
    let message = r#"tool_choice must be "auto", "none", "required", or {"type": "function", "name": …}"#;
    let choice =
        mode.or(name(&choice).map(ToolChoice::Named)).ok_or_else(|| Failure::invalid("tool_choice", message))?;

    let mut flat = Vec::new();
    flatten(body.get("tools")?.unwrap_or_default(), "tools", None, &mut flat)?;
    flat.retain(|(name, ..)| allowed.as_ref().is_none_or(|allowed| allowed.contains(name)));
    let (origins, tools): (_, Vec<_>) = flat.into_iter().map(|(name, origin, tool)| ((name, origin), tool)).unzip();
    Ok((request.tools(tools).tool_choice(choice), origins))
}

fn flatten(
    tools: Vec<Tool>,
    path: &str,
    namespace: Option<&str>,
    flat: &mut Vec<(String, Origin, lockstep::Tool)>,
) -> Result<(), Failure> {
    for (Tool { r#type, name, mut description, mut parameters, strict, format, tools }, path) in items(tools, path) {
        match r#type.as_str() {
            "function" => {}
            "custom" => {
                parameters =
                    Some(json!({"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}));
                if let Some(grammar) = format.as_ref().and_then(|format| format["definition"].as_str()) {
                    description.get_or_insert_default().extend(["\nThe input must follow this grammar:\n", grammar]);
                }
            }
            // Each of its tools gets a copy of its name.
            "namespace" if name.as_ref().is_some_and(|name| name.len() > MAX_NAMESPACE_BYTES) => {
                return Err(Failure::invalid(
                    &format!("{path}.name"),
                    format!("{path}.name is over the limit of {MAX_NAMESPACE_BYTES} bytes"),
                ));
            }
            "namespace" => {
                flatten(
                    tools.unwrap_or_default(),
                    &format!("{path}.tools"),
                    Some(&needed(name, &path, "name")?),
                    flat,
                )?;
                continue;
            }
            // The rest, such as `web_search`, are run by OpenAI's servers.
            _ => continue,
        }
        let origin = Origin {
            name: needed(name, &path, "name")?,
            namespace: namespace.map(String::from),
            custom: r#type == "custom",
        };
        let name = flat_name(namespace, &origin.name);
        flat.push((name.clone(), origin, options::tool(name, description, parameters, strict)));
    }
    Ok(())
}
