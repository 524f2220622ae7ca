//! Checks that the program accepts every command line that the help or the manual shows.

use clap::{CommandFactory, Parser};

use super::Cli;

#[track_caller]
fn assert_parses(line: &str) {
    let tokens = shlex::split(line).unwrap_or_else(|| panic!("`{line}` is not a command line"));
    let arguments = tokens.into_iter().take_while(|token| ![">", "|", "&", "&&", "<"].contains(&token.as_str()));
    Cli::try_parse_from(arguments).unwrap_or_else(|error| panic!("`{line}`: {error}"));
}

/// Parses the examples of a command and its subcommands, and returns their number.
fn check_examples(command: &clap::Command) -> usize {
    let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let mut count = 0;
    for line in help.lines().filter(|line| line.starts_with("  stepwell ")) {
        assert_parses(line);
        count += 1;
    }
    count + command.get_subcommands().map(check_examples).sum::<usize>()
}

#[test]
fn every_command_has_examples() {
    for command in Cli::command().get_subcommands().filter(|command| !command.is_hide_set()) {
        assert!(check_examples(command) > 0, "{} has none", command.get_name());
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
        for line in blocks.flat_map(str::lines).filter(|line| line.starts_with("stepwell ")) {
            assert_parses(line);
            count += 1;
        }
    }
    assert!(count > 20);
}
