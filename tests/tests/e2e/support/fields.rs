//! Lists the fields of events by their paths, such as `leak.stack[].function`.

use std::collections::{BTreeMap, BTreeSet};

use memtide_tests::*;

/// A line for each field of a JSON Schema of events, with its types, and one for each enum word.
pub fn in_schema(schema: &Value) -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    for variant in schema.list("oneOf") {
        // The root has the fields that all events share.
        let parts = [vec![schema], parts_of(schema, variant)].concat();
        let name = parts.iter().find_map(|part| part["properties"]["type"]["const"].as_str());
        describe_members(schema, &parts, name.expect("an event has no type"), &mut lines);
    }
    lines
}

/// A schema, and all that it refers to or is combined from.
fn parts_of<'a>(root: &'a Value, schema: &'a Value) -> Vec<&'a Value> {
    let referred = schema.text("$ref").strip_prefix('#').and_then(|at| root.pointer(at));
    let combined = ["allOf", "anyOf", "oneOf"].into_iter().flat_map(|key| schema.list(key));
    let inner = referred.into_iter().chain(combined).flat_map(|part| parts_of(root, part));
    [schema].into_iter().chain(inner).collect()
}

/// The strings under a keyword, which may hold one or a list.
fn strings<'a>(parts: &[&'a Value], keyword: &str) -> BTreeSet<&'a str> {
    let values = parts.iter().flat_map(|part| part.list(keyword).iter().chain([&part[keyword]]));
    values.filter_map(Value::as_str).collect()
}

fn describe_members(root: &Value, parts: &[&Value], path: &str, lines: &mut BTreeSet<String>) {
    let required = strings(parts, "required");
    for part in parts {
        for (name, field) in part["properties"].as_object().into_iter().flatten() {
            let is_optional = !required.contains(name.as_str());
            describe(root, field, &format!("{path}.{name}"), is_optional, lines);
        }
        if let Some(item) = part.get("items") {
            describe(root, item, &format!("{path}[]"), false, lines);
        }
    }
}

fn describe(
    root: &Value,
    field: &Value,
    path: &str,
    is_optional: bool,
    lines: &mut BTreeSet<String>,
) {
    let parts = parts_of(root, field);
    let mut types = Vec::from_iter(strings(&parts, "type"));
    types.sort_by_key(|&name| name == "null");
    types.extend(is_optional.then_some("absent"));
    lines.insert(format!("{path} {}", types.join("|")));
    for word in strings(&parts, "enum").union(&strings(&parts, "const")) {
        lines.insert(format!("{path} = {word}"));
    }
    // The codes of notices are an open set, so the schema lists them only in the description.
    if path == "notice.code" {
        let quoted = field.text("description").split('`').skip(1).step_by(2);
        lines.extend(quoted.map(|word| format!("{path} = {word}")));
    }
    describe_members(root, &parts, path, lines);
}

/// The JSON types that each field has in these events, as JSON Schema names them.
pub fn in_events(events: &[Value]) -> BTreeMap<String, BTreeSet<&'static str>> {
    let mut fields = BTreeMap::<_, BTreeSet<_>>::new();
    let mut pending: Vec<_> = events.iter().map(|it| (it.text("type").to_owned(), it)).collect();
    while let Some((path, value)) = pending.pop() {
        let type_name = match value {
            Value::Null => "null",
            Value::Bool(_) => "boolean",
            Value::Number(number) if number.is_f64() => "number",
            Value::Number(_) => "integer",
            Value::String(_) => "string",
            Value::Array(items) => {
                pending.extend(items.iter().map(|item| (format!("{path}[]"), item)));
                "array"
            }
            Value::Object(members) => {
                pending.extend(members.iter().map(|(name, it)| (format!("{path}.{name}"), it)));
                "object"
            }
        };
        fields.entry(path).or_default().insert(type_name);
    }
    fields
}
