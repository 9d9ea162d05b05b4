#![allow(clippy::unwrap_used)]

mod edits;
mod files;
mod imports;
mod properties;

use hearthgate_clients::{Client, Document, Entry, Error, Plan, import, install};

fn edited(
    client: &str,
    text: &str,
    decide: impl Fn(&Document) -> Result<Plan, Error>,
) -> Result<(String, Plan), Error> {
    let document = Document::parse(Client::named(client)?, text)?;
    let plan = decide(&document)?;
    Ok((document.apply(&plan.changes)?, plan))
}

fn program(words: &[&str]) -> Entry {
    Entry::Program(words.iter().map(|word| word.to_string()).collect())
}

fn installed(client: &str, text: &str) -> Result<String, Error> {
    Ok(edited(client, text, |it| install::add(it, "hearthgate", &program(&["/bin/hearthgate", "run"])))?.0)
}

fn uninstalled(client: &str, text: &str) -> String {
    edited(client, text, |it| install::remove(it, None)).unwrap().0
}

fn setup() -> import::Setup {
    import::Setup {
        hearthgate: "/bin/hearthgate".into(),
        shim: Some("/bin/hearthgate-shim".into()),
        fixed_places: vec!["--state-dir".into(), "/state".into()],
        home: "/usr".into(),
        kernel_can_jail: true,
        ..Default::default()
    }
}

fn imported(client: &str, text: &str) -> (String, Plan) {
    edited(client, text, |it| import::plan(it, &[], &setup())).unwrap()
}
