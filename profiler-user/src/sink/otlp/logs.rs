//! Events as OpenTelemetry's log records, grouped by the resource that each is about.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::common::v1::{
    AnyValue, ArrayValue, InstrumentationScope, KeyValue, KeyValueList,
};
use opentelemetry_proto::tonic::logs::v1::{LogRecord, ResourceLogs, ScopeLogs, SeverityNumber};
use opentelemetry_proto::tonic::resource::v1::Resource;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::resource;
use crate::event::Event;
use crate::sink::fields::{self, Severity};
use crate::sink::queue::Json;

/// `given` is what the user says of every resource.
pub fn request(lines: &[Json], given: &[(String, String)]) -> Result<ExportLogsServiceRequest> {
    let mut groups = BTreeMap::<String, (Map<String, Value>, Vec<LogRecord>)>::new();
    for line in lines {
        let fields: Value = serde_json::from_slice(line)?;
        let attributes = resource::attributes(&fields, given);
        let group = groups.entry(serde_json::to_string(&attributes)?);
        group.or_insert((attributes, Vec::new())).1.push(record(&fields)?);
    }
    let scope = InstrumentationScope {
        name: "memtide".into(),
        version: env!("CARGO_PKG_VERSION").into(),
        ..InstrumentationScope::default()
    };
    let logs = |(attributes, log_records)| ResourceLogs {
        resource: Some(Resource { attributes: pairs(&attributes), ..Resource::default() }),
        scope_logs: vec![ScopeLogs {
            scope: Some(scope.clone()),
            log_records,
            ..Default::default()
        }],
        ..ResourceLogs::default()
    };
    Ok(ExportLogsServiceRequest { resource_logs: groups.into_values().map(logs).collect() })
}

fn record(fields: &Value) -> Result<LogRecord> {
    let event = Event::deserialize(fields)?;
    let (severity, severity_text) = match Severity::of(&event.body) {
        Severity::Error => (SeverityNumber::Error, "ERROR"),
        Severity::Warning => (SeverityNumber::Warn, "WARN"),
        Severity::Notice => (SeverityNumber::Info2, "NOTICE"),
        Severity::Info => (SeverityNumber::Info, "INFO"),
    };
    let searchable =
        fields::searchable(fields).map(|(name, it)| pair(format!("memtide.{name}"), it));
    let labels = (fields::labels(&event.body).iter())
        .map(|label| pair(format!("memtide.label.{}", label.name), &label.value.as_str().into()));
    Ok(LogRecord {
        time_unix_nano: nanos(event.time),
        // memtide both makes and observes the event, and a repeat must equal the first.
        observed_time_unix_nano: nanos(event.time),
        severity_number: severity.into(),
        severity_text: severity_text.into(),
        event_name: format!("memtide.{}", event.body.type_name()),
        attributes: searchable.chain(labels).collect(),
        body: Some(any_value(fields)),
        ..LogRecord::default()
    })
}

fn nanos(time: Timestamp) -> u64 {
    time.as_nanosecond().try_into().unwrap_or(0)
}

fn any_value(value: &Value) -> AnyValue {
    let value = match value {
        Value::Null => None,
        Value::Bool(truth) => Some(Any::BoolValue(*truth)),
        Value::Number(it) => it.as_i64().map(Any::IntValue).or(it.as_f64().map(Any::DoubleValue)),
        Value::String(text) => Some(Any::StringValue(text.clone())),
        Value::Array(items) => {
            Some(Any::ArrayValue(ArrayValue { values: items.iter().map(any_value).collect() }))
        }
        Value::Object(map) => Some(Any::KvlistValue(KeyValueList { values: pairs(map) })),
    };
    AnyValue { value }
}

fn pair(key: String, value: &Value) -> KeyValue {
    KeyValue { key, value: Some(any_value(value)), ..KeyValue::default() }
}

fn pairs(map: &Map<String, Value>) -> Vec<KeyValue> {
    map.iter().map(|(key, value)| pair(key.clone(), value)).collect()
}
