//! The configuration file. Its keys go through the flags' own parser, so the two cannot differ.

use std::collections::HashMap;
use std::error::Error;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use clap::{Arg, ArgAction, Command, Parser};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::flags::{Options, PolicyArgs, TargetArgs};
use crate::model::failure::Failure;

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct Config {
    pub top: TopLevel,
    pub targets: Vec<TargetTable>,
    /// For each top-level key, where it stands, as `FILE, line N`.
    pub places: HashMap<String, String>,
}

#[derive(Parser, Default)]
pub struct TopLevel {
    #[command(flatten)]
    pub targets: TargetArgs,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Parser)]
pub struct TargetTable {
    #[command(flatten)]
    pub targets: TargetArgs,
    #[command(flatten)]
    pub policy: PolicyArgs,
    #[arg(skip)]
    pub place: String,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, Failure> {
        let name = path.display();
        let mut text = String::new();
        let read = File::open(path).and_then(|file| {
            // One byte past the limit shows that the file is too long.
            file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text)
        });
        match read {
            Ok(length) if length as u64 <= MAX_FILE_BYTES => Self::parse(&name.to_string(), &text),
            Ok(_) => Err(Failure::usage(format!("cannot read {name}: it is over 1 MiB"))),
            Err(error) => Err(Failure::usage(format!("cannot read {name}: {error}"))
                .hint("--config takes a TOML file in UTF-8")),
        }
    }

    pub fn parse(name: &str, text: &str) -> Result<Self, Failure> {
        let source = Source { name, text };
        let mut table = DeTable::parse(text).map_err(|error| source.syntax(&error))?.into_inner();
        let mut targets = Vec::new();
        if let Some(tables) = table.remove("target") {
            for table in items(&tables) {
                targets.push(source.target(table)?);
            }
        }
        let place = |key: &Spanned<_>| (format!("{}", key.get_ref()), source.place(key.span()));
        Ok(Self { top: source.table(&table)?, targets, places: table.keys().map(place).collect() })
    }
}

struct Source<'a> {
    name: &'a str,
    text: &'a str,
}

impl Source<'_> {
    fn line_index(&self, span: &Range<usize>) -> usize {
        self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count()
    }

    fn place(&self, span: Range<usize>) -> String {
        format!("{}, line {}", self.name, self.line_index(&span) + 1)
    }

    fn failure(&self, span: Range<usize>, problem: String) -> Failure {
        Failure::usage(format!("{}: {problem}", self.place(span)))
    }

    fn syntax(&self, error: &toml::de::Error) -> Failure {
        let span = error.span().unwrap_or_default();
        let line = self.text.lines().nth(self.line_index(&span)).unwrap_or_default().trim();
        let line: String = line.chars().take(80).filter(|c| !c.is_control()).collect();
        self.failure(span, format!("cannot read `{line}`: {}", error.message()))
            .hint("the file is TOML: each key stands once, and text has quotes: window = \"5m\"")
    }

    fn target(&self, value: &Spanned<DeValue>) -> Result<TargetTable, Failure> {
        let wrong = |problem: &str| self.failure(value.span(), format!("`target` {problem}"));
        let table =
            value.get_ref().as_table().ok_or_else(|| wrong("must be a [[target]] table"))?;
        let target: TargetTable = self.table(table)?;
        if target.targets.selectors().is_empty() {
            return Err(wrong(
                "needs one of pid, cgroup, unit, container, namespace, pod, comm or all",
            ));
        }
        Ok(TargetTable { place: self.place(value.span()), ..target })
    }

    fn table<T: Parser>(&self, table: &DeTable) -> Result<T, Failure> {
        let mut command = T::command().no_binary_name(true);
        let mut words = Vec::new();
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(key, _)| key.span().start);
        for (key, value) in entries {
            let Some(flag) = find(&command, key.get_ref()).cloned() else {
                let failure = self.failure(key.span(), format!("unknown key {:?}", key.get_ref()));
                return Err(failure.hint(advice(&command, key.get_ref())));
            };
            let repeatable = matches!(flag.get_action(), ArgAction::Append);
            let values = if repeatable { items(value) } else { std::slice::from_ref(value) };
            for value in values {
                let bad = |span, problem| {
                    self.failure(span, format!("bad value for `{}`: {problem}", key.get_ref()))
                };
                let arguments = arguments(&flag, value);
                for (span, word) in
                    arguments.map_err(|problem| bad(value.span(), problem.into()))?
                {
                    let parsed = command.try_get_matches_from_mut([&word]);
                    parsed.map_err(|error| bad(span.clone(), reason(&error, &flag)))?;
                    if !repeatable && is_given(&words, &word) {
                        return Err(bad(span, "it is given twice".into()));
                    }
                    words.push(word);
                }
            }
        }
        let parsed = command.try_get_matches_from(words).and_then(|all| T::from_arg_matches(&all));
        parsed.map_err(|error| self.failure(0..0, error.kind().to_string()))
    }
}

/// TOML cannot see that `sample-bytes` and `sample_bytes` are one key.
fn is_given(words: &[String], word: &str) -> bool {
    words.iter().any(|earlier| earlier.split('=').next() == word.split('=').next())
}

/// An array's items, or the one value that stands for a list of one.
fn items<'a, 'i>(value: &'a Spanned<DeValue<'i>>) -> &'a [Spanned<DeValue<'i>>] {
    value.get_ref().as_array().map_or(std::slice::from_ref(value), |array| array)
}

fn keys(command: &Command) -> impl Iterator<Item = (&'_ str, &'_ Arg)> {
    let flags = command.get_arguments().filter(|flag| !flag.is_hide_set());
    flags.filter_map(|flag| match flag.get_long()? {
        "config" | "help" => None,
        "label" => Some(("labels", flag)),
        long => Some((long, flag)),
    })
}

fn find<'a>(command: &'a Command, key: &str) -> Option<&'a Arg> {
    let key = key.replace('_', "-");
    let named = |(name, flag): &(&str, &Arg)| *name == key || flag.get_long() == Some(&key);
    keys(command).find(named).map(|(_, flag)| flag)
}

fn advice(command: &Command, key: &str) -> String {
    if find(&<TopLevel as clap::CommandFactory>::command(), key).is_some() {
        return format!("`{key}` is for all targets: move it above the first table");
    }
    let likeness = |name: &str| strsim::jaro_winkler(name, &key.to_lowercase());
    let names = keys(command).map(|(name, _)| name).chain(["target"]);
    match names.max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(name) if likeness(name) > 0.8 => format!("did you mean `{name}`?"),
        _ => "the keys are the flags of `memtide watch --help`, without their dashes".into(),
    }
}

/// The command-line words that a value stands for, each with its place.
fn arguments(
    flag: &Arg,
    value: &Spanned<DeValue>,
) -> Result<Vec<(Range<usize>, String)>, &'static str> {
    let long = flag.get_long().unwrap_or_default();
    let switch = matches!(flag.get_action(), ArgAction::SetTrue);
    match value.get_ref() {
        DeValue::Boolean(true) if switch => Ok(vec![(value.span(), format!("--{long}"))]),
        DeValue::Boolean(false) if switch => Ok(Vec::new()),
        _ if switch => Err("expected true or false, without quotes"),
        DeValue::Table(pairs) if long == "label" => (pairs.iter())
            .map(|(name, value)| {
                let text = scalar(value.get_ref())?;
                Ok((name.span(), format!("--{long}={}={text}", name.get_ref())))
            })
            .collect(),
        other => Ok(vec![(value.span(), format!("--{long}={}", scalar(other)?))]),
    }
}

fn scalar(value: &DeValue) -> Result<String, &'static str> {
    match value {
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
            .map(|number| number.to_string())
            .map_err(|_| "the number is too large"),
        DeValue::Float(number) => Ok(number.as_str().into()),
        DeValue::Boolean(truth) => Ok(truth.to_string()),
        DeValue::Datetime(time) => Ok(time.to_string()),
        DeValue::Array(_) | DeValue::Table(_) => Err("expected one value, not a list or a table"),
    }
}

fn reason(error: &clap::Error, flag: &Arg) -> String {
    let choices = flag.get_possible_values();
    let choices: Vec<&str> = choices.iter().map(|choice| choice.get_name()).collect();
    match error.source() {
        Some(cause) => cause.to_string(),
        None if choices.is_empty() => "it is empty".into(),
        None => format!("expected one of {}", choices.join(", ")),
    }
}
