//! Shell completions and man pages. Both are made from the definition of the command line, so they
//! cannot fall behind it.

use std::io::{self, Write};

use anyhow::{Context, Result};
use clap::CommandFactory;

use crate::args::{Args, Manual};

pub fn run(command: Manual) -> Result<()> {
    let mut text = Vec::new();
    match command {
        // This panics if it cannot write, so it gets a buffer.
        Manual::Completions { shell } => {
            clap_complete::generate(shell, &mut Args::command(), "zkr", &mut text)
        }
        Manual::Man { dir: None } => {
            clap_mangen::Man::new(Args::command().disable_help_subcommand(true))
                .render(&mut text)?
        }
        Manual::Man { dir: Some(dir) } => std::fs::create_dir_all(&dir)
            .and_then(|()| clap_mangen::generate_to(Args::command(), &dir))
            .with_context(|| format!("cannot write to {}", dir.display()))?,
    }
    io::stdout().write_all(&text)?;
    Ok(io::stdout().flush()?)
}
