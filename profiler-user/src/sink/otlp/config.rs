//! An exporter's settings: its address, and OpenTelemetry's environment variables.
//!
//! Headers and addresses may hold secrets, so no error here quotes either.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Uri};

use crate::sink::tls::TlsFiles;

const DEFAULT_ENDPOINT: &str = "http://localhost:4318";
const DEFAULT_PORT: u16 = 4318;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const LOGS_PATH: &str = "/v1/logs";

pub struct Config {
    pub url: Uri,
    pub headers: HeaderMap,
    /// For a whole request. `None` is no limit.
    pub timeout: Option<Duration>,
    pub gzip: bool,
    /// Present when the URL is `https`.
    pub tls: Option<TlsFiles>,
    /// What the user says of every resource. A later pair wins.
    pub resource: Vec<(String, String)>,
}

impl Config {
    /// `address` is what follows `otlp://` or `otlps://`. If it is empty, the variables give it.
    pub fn new(
        address: &str,
        is_secure: bool,
        flags: &TlsFiles,
        environment: impl Fn(&str) -> Option<String>,
    ) -> Result<Self> {
        let named = |name: String| {
            let value = environment(&name)?.trim().to_owned();
            (!value.is_empty()).then_some((name, value))
        };
        let variable = |name: &str| {
            named(format!("OTEL_EXPORTER_OTLP_LOGS_{name}"))
                .or_else(|| named(format!("OTEL_EXPORTER_OTLP_{name}")))
        };
        let url = if address.is_empty() {
            if let Some((name, _)) =
                variable("PROTOCOL").filter(|it| it.1.eq_ignore_ascii_case("grpc"))
            {
                bail!("{name} is grpc, and memtide speaks http/protobuf, usually on port 4318");
            }
            url_of_variable(variable("ENDPOINT"))?
        } else {
            url_of_address(address, is_secure)?
        };
        let is_https = url.scheme_str() == Some("https");
        ensure!(is_https || !is_secure, "OTEL_EXPORTER_OTLP_ENDPOINT must name an https:// URL");

        let file =
            |flag: &Option<PathBuf>, name| flag.clone().or(variable(name).map(|it| it.1.into()));
        let mut resource =
            named("OTEL_RESOURCE_ATTRIBUTES".into()).map_or(Ok(Vec::new()), pairs)?;
        resource.extend(named("OTEL_SERVICE_NAME".into()).map(|it| ("service.name".into(), it.1)));
        Ok(Self {
            url,
            headers: variable("HEADERS").map(headers).transpose()?.unwrap_or_default(),
            timeout: variable("TIMEOUT").map_or(Ok(Some(DEFAULT_TIMEOUT)), timeout)?,
            gzip: variable("COMPRESSION").map_or(Ok(false), is_gzip)?,
            tls: is_https.then(|| TlsFiles {
                authorities: file(&flags.authorities, "CERTIFICATE"),
                certificate: file(&flags.certificate, "CLIENT_CERTIFICATE"),
                key: file(&flags.key, "CLIENT_KEY"),
            }),
            resource,
        })
    }

    /// A receiver's words without the secrets, since one may quote the request that it refuses.
    pub fn redact(&self, text: &str) -> String {
        /// Shorter words are such as `Bearer`, or a tenant's number.
        const LEAST_SECRET_BYTES: usize = 7;
        let headers =
            self.headers.values().filter_map(|value| str::from_utf8(value.as_bytes()).ok());
        let secrets = headers.chain(self.url.query()).flat_map(|value| {
            let words =
                value.split([' ', '&', '=']).filter(|word| word.len() >= LEAST_SECRET_BYTES);
            [value].into_iter().chain(words).filter(|secret| !secret.is_empty())
        });
        secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "***"))
    }
}

/// A variable's name and value.
type Variable = (String, String);

fn url_of_address(address: &str, is_secure: bool) -> Result<Uri> {
    let scheme = if is_secure { "https" } else { "http" };
    let base = parse_url(&format!("{scheme}://{address}"))?;
    let port = base.port_u16().unwrap_or(DEFAULT_PORT);
    with_logs_path(&base, &format!("{}:{port}", base.host().unwrap_or_default()))
}

fn url_of_variable(endpoint: Option<Variable>) -> Result<Uri> {
    let (name, text) = endpoint.unwrap_or((String::new(), DEFAULT_ENDPOINT.into()));
    let url = parse_url(&text).with_context(|| format!("bad {name}"))?;
    match url.authority() {
        Some(authority) if !name.contains("_LOGS_") => with_logs_path(&url, authority.as_str()),
        _ => Ok(url),
    }
}

fn with_logs_path(base: &Uri, authority: &str) -> Result<Uri> {
    let scheme = base.scheme_str().unwrap_or_default();
    let path = base.path().trim_end_matches('/').trim_end_matches(LOGS_PATH);
    let query = base.query().map(|query| format!("?{query}")).unwrap_or_default();
    Ok(format!("{scheme}://{authority}{path}{LOGS_PATH}{query}").parse()?)
}

fn parse_url(text: &str) -> Result<Uri> {
    let url: Uri = text.parse().context("it is not a URL")?;
    ensure!(
        matches!(url.scheme_str(), Some("http" | "https")),
        "it must start with http:// or https://"
    );
    let (authority, host) = url.authority().map_or(("", ""), |it| (it.as_str(), it.host()));
    ensure!(!authority.contains('@'), "a password belongs in OTEL_EXPORTER_OTLP_HEADERS");
    ensure!(!host.is_empty(), "it names no host");
    ensure!(authority == host || url.port_u16() > Some(0), "its port must be from 1 to 65535");
    Ok(url)
}

/// `a=1,b=x%20y`.
fn pairs((name, text): Variable) -> Result<Vec<(String, String)>> {
    let decode =
        |text: &str| Some(percent_decode_str(text.trim()).decode_utf8().ok()?.into_owned());
    let pair = |(index, pair): (usize, &str)| {
        let halves = pair.split_once('=').filter(|(key, _)| !key.trim().is_empty());
        let decoded = halves.and_then(|(key, value)| decode(key).zip(decode(value)));
        decoded.with_context(|| format!("item {} of {name} is not NAME=VALUE", index + 1))
    };
    text.split(',').filter(|pair| !pair.trim().is_empty()).enumerate().map(pair).collect()
}

fn headers(variable: Variable) -> Result<HeaderMap> {
    let name = variable.0.clone();
    let header = |(index, (key, value)): (usize, (String, String))| {
        let header = HeaderName::try_from(key).ok().zip(HeaderValue::try_from(value).ok());
        let (key, mut value) = header
            .with_context(|| format!("item {} of {name} is not a valid header", index + 1))?;
        value.set_sensitive(true);
        Ok((key, value))
    };
    pairs(variable)?.into_iter().enumerate().map(header).collect()
}

fn timeout((name, text): Variable) -> Result<Option<Duration>> {
    let millis: u32 = text.parse().with_context(|| format!("{name} must be in milliseconds"))?;
    Ok((millis > 0).then(|| Duration::from_millis(millis.into())))
}

fn is_gzip((name, text): Variable) -> Result<bool> {
    match text.to_ascii_lowercase().as_str() {
        "gzip" => Ok(true),
        "none" => Ok(false),
        _ => bail!("{name} must be gzip or none"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The names are without `OTEL_EXPORTER_OTLP_`.
    fn config(address: &str, variables: &[(&str, &str)]) -> Result<Config> {
        Config::new(address, false, &TlsFiles::default(), |name| {
            let name = name.strip_prefix("OTEL_EXPORTER_OTLP_")?;
            variables.iter().find(|it| it.0 == name).map(|it| it.1.into())
        })
    }

    #[test]
    fn the_address_wins_over_the_variable_for_logs_and_that_over_the_general_one() {
        let both = [("ENDPOINT", "https://all/otlp/"), ("LOGS_ENDPOINT", "http://logs:1/in")];
        for (address, variables, expected) in [
            ("", &[][..], "http://localhost:4318/v1/logs"),
            ("", &both[..1], "https://all/otlp/v1/logs"),
            ("", &[both[0], ("LOGS_ENDPOINT", "")], "https://all/otlp/v1/logs"),
            ("", &both, "http://logs:1/in"),
            ("[::1]", &both, "http://[::1]:4318/v1/logs"),
            ("loki:3100/otlp", &[], "http://loki:3100/otlp/v1/logs"),
            ("loki:3100/otlp/v1/logs?a=b", &[], "http://loki:3100/otlp/v1/logs?a=b"),
        ] {
            assert_eq!(config(address, variables).unwrap().url.to_string(), expected);
        }
    }

    #[test]
    fn a_bad_setting_is_named_and_no_secret_is_quoted() {
        for (address, variable, expected) in [
            ("me:hunter2@host", ("", ""), "a password belongs in"),
            ("host:65536", ("", ""), "its port"),
            ("host:0", ("", ""), "its port"),
            (":4318", ("", ""), "no host"),
            ("", ("ENDPOINT", "host:4318"), "bad OTEL_EXPORTER_OTLP_ENDPOINT: it must start"),
            ("", ("PROTOCOL", "grpc"), "http/protobuf"),
            ("", ("HEADERS", "a=b,Authorization: hunter2"), "item 2 of"),
            ("", ("LOGS_HEADERS", "key=hunter2%0A"), "not a valid header"),
            ("", ("HEADERS", "Basic hunter2=="), "not a valid header"),
            ("", ("TIMEOUT", "5s"), "milliseconds"),
            ("", ("COMPRESSION", "zstd"), "gzip or none"),
        ] {
            let error = format!("{:#}", config(address, &[variable]).err().unwrap());
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn headers_are_decoded_and_kept_out_of_a_receivers_words() {
        let config =
            config("", &[("HEADERS", " Authorization = Bearer%20aHVudGVyMg== ,")]).unwrap();
        assert_eq!(config.headers["authorization"], "Bearer aHVudGVyMg==");
        assert_eq!(config.redact("bad token aHVudGVyMg"), "bad token ***");
    }
}
