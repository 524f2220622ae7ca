//! Checks that the program accepts every command line that the help or the manual shows.

use clap::{CommandFactory, Parser};

use super::Cli;

#[track_caller]
fn assert_taken(line: &str) {
    let words = shlex::split(line).unwrap_or_else(|| panic!("`{line}` is not a command line"));
    let own = words.into_iter().take_while(|word| ![">", "|", "&", "&&", "<"].contains(&word.as_str()));
    Cli::try_parse_from(own).unwrap_or_else(|error| panic!("`{line}`: {error}"));
}

fn examples_of(command: &clap::Command) -> usize {
    let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let own = help.lines().filter(|line| line.starts_with("  stepwell ")).inspect(|line| assert_taken(line)).count();
    own + command.get_subcommands().map(examples_of).sum::<usize>()
}

#[test]
fn every_command_has_examples() {
    for command in Cli::command().get_subcommands().filter(|command| !command.is_hide_set()) {
        assert!(examples_of(command) > 0, "{} has none", command.get_name());
    }
}

#[test]
fn the_manual_shows_real_commands() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let pages = std::fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let mut count = 0;
    for page in pages.chain([root.join("README.md")]).filter(|page| page.extension().unwrap() == "md") {
        let text = std::fs::read_to_string(page).unwrap().replace("\\\n", " ");
        let blocks = text.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
        count += blocks.flat_map(str::lines).filter(|line| line.starts_with("stepwell ")).map(assert_taken).count();
    }
    assert!(count > 20);
}
