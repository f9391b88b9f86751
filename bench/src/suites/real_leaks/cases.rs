//! Leaks from public reports. docs/real-programs.md describes each.
//!
//! A case is chosen on the evidence of `/proc` alone. Never drop or change one because of what
//! memtide says of it.

use std::path::{Path, PathBuf};

use memtide_tests::Language::{Perl, Python, Ruby};

use super::package::Package;

pub struct Case {
    pub name: &'static str,
    pub report: &'static str,
    pub package: Package,
    pub leaking: &'static str,
    pub fixed: &'static str,
    /// In `bench/workloads/real`.
    pub workload: &'static str,
    /// The functions that upstream changed, where a source names them.
    pub functions: &'static [&'static str],
    /// Whether half or more of what leaks lies in the interpreter's own pools, not in malloc's blocks.
    pub small_objects: bool,
}

impl Case {
    pub fn source(&self) -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("workloads/real").join(self.workload)
    }
}

/// Go's own profile has the leaked connections here, on a stack with no line of the application.
const MAKES_CONNECTIONS: &str = "net/http.(*Transport).dialConn";

pub const ALL: &[Case] = &[
    Case {
        name: "c-jq",
        report: "https://github.com/jqlang/jq/pull/2977",
        package: Package::Library { name: "jq", link: "jq" },
        leaking: "1.7",
        fixed: "1.7.1",
        workload: "jq_ltrimstr.c",
        functions: &["f_ltrimstr"],
        small_objects: false,
    },
    Case {
        name: "c-curl",
        report: "https://github.com/curl/curl/pull/10709",
        package: Package::Library { name: "libcurl", link: "curl" },
        leaking: "7.88.1",
        fixed: "8.4.0",
        workload: "curl_cookies.c",
        functions: &["Curl_freeset"],
        small_objects: false,
    },
    Case {
        name: "rust-lru",
        report: "https://github.com/jeromefroe/lru-rs/issues/100",
        package: Package::Crate("lru"),
        leaking: "0.6.2",
        fixed: "0.6.3",
        workload: "lru_clear.rs",
        functions: &["clear"],
        small_objects: false,
    },
    Case {
        name: "python-pillow",
        report: "https://github.com/python-pillow/Pillow/issues/8950",
        package: Package::Wheel("pillow"),
        leaking: "11.2.1",
        fixed: "11.3.0",
        workload: "pillow_arrow.py",
        functions: &["release_const_array"],
        small_objects: false,
    },
    Case {
        name: "python-ujson",
        report: "https://github.com/ultrajson/ultrajson/issues/631",
        package: Package::Wheel("ujson"),
        leaking: "5.12.0",
        fixed: "5.12.1",
        workload: "ujson_default.py",
        functions: &["PyUnicodeToUTF8", "PyUnicodeToUTF8Raw"],
        small_objects: false,
    },
    Case {
        name: "python-ssl",
        report: "https://github.com/python/cpython/issues/116810",
        package: Package::Interpreter(Python),
        leaking: "3.12.6",
        fixed: "3.12.7",
        workload: "ssl_session.py",
        functions: &["PySSL_get_session"],
        small_objects: false,
    },
    Case {
        name: "python-multidict",
        report: "https://github.com/aio-libs/multidict/pull/1284",
        package: Package::Wheel("multidict"),
        leaking: "6.7.0",
        fixed: "6.7.1",
        workload: "multidict_pop.py",
        functions: &["md_pop_one"],
        small_objects: true,
    },
    Case {
        name: "python-dateutil",
        report: "https://github.com/dateutil/dateutil/issues/635",
        package: Package::Wheel("python-dateutil"),
        leaking: "2.7.5",
        fixed: "2.8.2",
        workload: "dateutil_offsets.py",
        functions: &["_TzOffsetFactory.__call__"],
        small_objects: true,
    },
    Case {
        name: "ruby-json",
        report: "https://github.com/ruby/json/pull/659",
        package: Package::Interpreter(Ruby),
        leaking: "3.3.6",
        fixed: "3.4.1",
        workload: "json_error.rb",
        functions: &["mArray_to_json"],
        small_objects: false,
    },
    Case {
        name: "ruby-regexp",
        report: "https://github.com/ruby/ruby/pull/11238",
        package: Package::Interpreter(Ruby),
        leaking: "3.3.3",
        fixed: "3.4.8",
        workload: "regexp_timeout.rb",
        functions: &["match_at"],
        small_objects: false,
    },
    Case {
        name: "ruby-graphemes",
        report: "https://bugs.ruby-lang.org/issues/20150",
        package: Package::Interpreter(Ruby),
        leaking: "3.2.2",
        fixed: "3.3.3",
        workload: "grapheme_clusters.rb",
        functions: &["get_reg_grapheme_cluster"],
        small_objects: false,
    },
    Case {
        name: "ruby-eval",
        report: "https://github.com/ruby/ruby/pull/9973",
        package: Package::Interpreter(Ruby),
        leaking: "3.2.2",
        fixed: "3.4.8",
        workload: "eval_keywords.rb",
        functions: &["vm_ci_new"],
        small_objects: true,
    },
    Case {
        name: "perl-encode",
        report: "https://github.com/dankogai/p5-encode/pull/161",
        package: Package::Interpreter(Perl),
        leaking: "5.32.1",
        fixed: "5.44.0",
        workload: "encode_croak.pl",
        functions: &["encode_method"],
        small_objects: false,
    },
    Case {
        name: "perl-regex",
        report: "https://github.com/Perl/perl5/issues/18604",
        package: Package::Interpreter(Perl),
        leaking: "5.32.1",
        fixed: "5.44.0",
        workload: "regex_compile.pl",
        functions: &[],
        small_objects: false,
    },
    Case {
        name: "perl-smartmatch",
        report: "https://github.com/Perl/perl5/commit/88a35d663651281c4e0325d150ae0973854b9cc0",
        package: Package::Interpreter(Perl),
        leaking: "5.32.1",
        fixed: "5.44.0",
        workload: "smartmatch_code.pl",
        functions: &["S_do_smartmatch"],
        small_objects: true,
    },
    Case {
        name: "go-ticker",
        report: "https://github.com/golang/go/issues/11662",
        package: Package::Go,
        leaking: "1.22.12",
        fixed: "1.23.12",
        workload: "time_tick.go",
        functions: &["time.NewTicker"],
        small_objects: false,
    },
    Case {
        name: "go-http-context",
        report: "https://github.com/golang/go/issues/50798",
        package: Package::Go,
        leaking: "1.21.13",
        fixed: "1.23.12",
        workload: "http_context.go",
        functions: &[
            "net/http.(*wantConn).tryDeliver",
            "net/http.(*wantConn).cancel",
            MAKES_CONNECTIONS,
        ],
        small_objects: false,
    },
    Case {
        name: "go-http-canceler",
        report: "https://github.com/golang/go/issues/61708",
        package: Package::Go,
        leaking: "1.19.9",
        fixed: "1.23.12",
        workload: "http_canceler.go",
        functions: &["net/http.(*persistConn).readLoop", MAKES_CONNECTIONS],
        small_objects: false,
    },
    Case {
        name: "go-http-body",
        report: "https://github.com/golang/go/issues/49621",
        package: Package::Go,
        leaking: "1.20.14",
        fixed: "1.21.13",
        workload: "http_body.go",
        functions: &["net/http.(*Transport).roundTrip"],
        small_objects: false,
    },
];
