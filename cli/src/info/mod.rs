//! `corewire info`: gathers one [`Report`], and prints it in the form that was asked for.

mod markdown;
mod network;
mod probe;
mod report;
mod text;

use report::Report;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print docs/parameters.md
    #[arg(long, hide = true, conflicts_with = "json")]
    markdown: bool,
}

pub fn main(arguments: &Arguments) -> anyhow::Result<()> {
    crate::print(&if arguments.json {
        serde_json::to_string_pretty(&Report::gather()?)? + "\n"
    } else if arguments.markdown {
        markdown::Page(&report::parameters(&corewire::Options::new()?)).to_string()
    } else {
        text::Page(&Report::gather()?).to_string()
    })
}
