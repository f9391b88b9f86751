//! The reference pages in docs/, made from the command line's and the events' own descriptions.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use clap::{Command, CommandFactory};
use serde_json::Value;

use super::Cli;
use crate::event;

const MADE_BY: &str =
    "<!-- Made by `cargo run -- reference docs`. Edit the descriptions in the source. -->";

const COMMANDS: &str = "\
Exit status: 0 done, 1 could not do the job, 2 bad usage or configuration. `run` and `trace` pass on their
command's status, streams and signals, and use 125 to 127 for their own failures, as `env` does.
`watch` ends with 0 after a last report, on SIGINT or SIGTERM, or when all targets are `--pid` and
they and their descendants are gone. `run` and `top` take the options and outputs of `watch`, and
`top` its targets too.";

const EVENTS: &str = "\
Each event is one line of JSON, in UTF-8 and under 8,000 bytes. A longer list is split over several
events, and a longer stack is cut at its outer end. `memtide schema` prints the JSON Schema. Fields
and types of event may be added in a later version, but none is renamed or dropped.

A count covers `interval_ns`, and syscall and mapping counts summed over all lines are exact. Sizes
are gauges. What is not known is `null`, never 0. A `?` below marks a field that can be null or absent.";

pub fn write(folder: &Path) -> Result<()> {
    for (name, page) in [("commands.md", commands()?), ("events.md", events()?)] {
        let file = folder.join(name);
        fs::write(&file, page).with_context(|| format!("cannot write {}", file.display()))?;
    }
    Ok(())
}

fn commands() -> Result<String> {
    let mut page = format!("# Commands\n\n{MADE_BY}\n\n{COMMANDS}\n");
    let mut cli = Cli::command().disable_help_subcommand(true).term_width(100);
    cli.build();
    let of_watch = |flag: &clap::Arg| {
        cli.find_subcommand("watch").is_some_and(|it| it.get_arguments().any(|own| own == flag))
    };
    for command in cli.get_subcommands().filter(|command| !command.is_hide_set()) {
        let repeats_watch = matches!(command.get_name(), "run" | "top");
        let hide =
            |flag: clap::Arg| if repeats_watch && of_watch(&flag) { flag.hide(true) } else { flag };
        let mut command: Command = command.clone().mut_args(hide);
        write!(
            page,
            "\n## {}\n\n```text\n{}```\n",
            command.get_name().to_owned(),
            command.render_help()
        )?;
    }
    Ok(page.lines().map(|line| format!("{}\n", line.trim_end())).collect())
}

fn events() -> Result<String> {
    let schema = event::schema().to_value();
    let definitions = schema["$defs"].as_object().context("the schema has no definitions")?;
    let mut page = format!("# Events\n\n{MADE_BY}\n\n{EVENTS}\n\n## Every event\n");
    fields(&mut page, &schema, |_| true)?;
    let process = schemars::schema_for!(event::Process).to_value();
    page += "\n## Every event about a process\n";
    fields(&mut page, &process, |_| true)?;

    let mut listed = Vec::new();
    for variant in items(&schema["oneOf"]) {
        let name = variant["properties"]["type"]["const"].as_str().unwrap_or_default();
        let body = &definitions[type_name(variant)];
        write!(page, "\n## `{name}`\n\n{}\n", description(variant))?;
        let is_about_process = body["properties"].get("process_key").is_some();
        fields(&mut page, body, |field| {
            !is_about_process || process["properties"].get(field).is_none()
        })?;
        listed.push(type_name(variant));
    }
    page += "\n## Types\n";
    for (name, definition) in
        definitions.iter().filter(|(name, _)| !listed.contains(&name.as_str()))
    {
        writeln!(page, "\n### {name}")?;
        if definition.get("description").is_some() {
            writeln!(page, "\n{}", description(definition))?;
        }
        if definition.get("properties").is_some() {
            fields(&mut page, definition, |_| true)?;
            continue;
        }
        page += "\n";
        for choice in items(&definition["oneOf"]).chain([definition]) {
            for word in items(&choice["enum"]).chain(choice.get("const")).filter_map(Value::as_str)
            {
                let meaning = choice.get("const").map(|_| format!(": {}", description(choice)));
                writeln!(page, "- `{word}`{}", meaning.unwrap_or_default())?;
            }
        }
    }
    Ok(page)
}

fn fields(page: &mut String, object: &Value, wanted: impl Fn(&str) -> bool) -> Result<()> {
    *page += "\n| Field | Type | Meaning |\n|---|---|---|\n";
    for (name, field) in
        object["properties"].as_object().into_iter().flatten().filter(|it| wanted(it.0))
    {
        let choices = || items(&field["type"]).chain(items(&field["anyOf"]).map(|it| &it["type"]));
        let is_optional =
            choices().any(|it| it == "null") || !items(&object["required"]).any(|it| it == name);
        let list = field.get("items").map(|item| format!("list of {}", type_name(item)));
        let kind = list.unwrap_or_else(|| type_name(field).to_owned());
        writeln!(
            page,
            "| `{name}` | {kind}{} | {} |",
            if is_optional { "?" } else { "" },
            description(field)
        )?;
    }
    Ok(())
}

fn type_name(schema: &Value) -> &str {
    let first = |value: &'static str| schema[value].get(0);
    let named =
        first("anyOf").unwrap_or(schema)["$ref"].as_str().and_then(|path| path.rsplit('/').next());
    named.or(first("type").unwrap_or(&schema["type"]).as_str()).unwrap_or_default()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn description(schema: &Value) -> String {
    schema["description"].as_str().unwrap_or_default().replace('\n', " ")
}
