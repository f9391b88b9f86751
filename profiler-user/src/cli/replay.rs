//! `memtide replay`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use indicatif::ProgressBar;

use crate::detect::Detector;
use crate::event::{Body, Stamper};
use crate::recording::evidence::{self, Item, Origin, Reader};
use crate::recording::{Contents, Input};

#[derive(clap::Args)]
pub struct Replay {
    /// What --record-evidence wrote, plain or gzipped, or - for standard input
    #[arg(value_name = "FILE")]
    file: PathBuf,
}

impl Replay {
    pub fn execute(self) -> Result<()> {
        let input = Input::from(self.file);
        replay(&input).with_context(|| format!("cannot replay {}", input.name()))
    }
}

fn replay(input: &Input) -> Result<()> {
    let (Contents::Text(text) | Contents::Gzip(text)) = input.open(&ProgressBar::hidden())? else {
        bail!(evidence::foreign());
    };
    let (mut reader, mut out) = (Reader::new(text), io::stdout().lock());
    let (mut detector, mut stamper) =
        (Detector::default(), Stamper::new(String::new(), String::new()));
    while let Some(item) = reader.next_item()? {
        match item {
            Item::Run(Origin { host, run }) => {
                (detector, stamper) = (Detector::default(), Stamper::new(host, run))
            }
            Item::Step { now, stamp, observations } => {
                // Other rules than the run's may find more, and each event needs a number of its own.
                stamper.next_seq = stamper.next_seq.max(stamp.seq);
                for leak in detector.step(now, &observations).findings {
                    for line in stamper.stamp(Body::Leak(leak), stamp.time) {
                        out.write_all(&line.json)?;
                    }
                }
            }
        }
    }
    Ok(())
}
