//! The check that imports run one way between the modules of `src`, and that only `catalog` has SQL on its tables.

use anyhow::{Result, ensure};
use std::path::{Path, PathBuf};

pub fn check() -> Result<()> {
    let root = std::fs::read_to_string("src/lib.rs")?;
    let order: Vec<&str> =
        root.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')).collect();
    let tables = catalog_tables()?;
    let mut faults = Vec::new();
    for (position, &module) in order.iter().enumerate().filter(|&(_, &name)| name != "tests") {
        for file in files_of(module)? {
            let source = std::fs::read_to_string(&file)?;
            let mut complain = |what: String| faults.push(format!("{}: {what}", file.display()));
            let is_top =
                file.ends_with("mod.rs") && file.iter().count() == 3 || file.iter().count() == 2;
            for other in imported(&source, is_top).filter(|it| order[position + 1..].contains(it)) {
                complain(format!("imports `{other}`, which src/lib.rs lists after `{module}`"));
            }
            let named = words_after(&source, "strata_internal.").filter(|_| module != "catalog");
            for table in named.filter(|&name| tables.iter().any(|table| table == name)) {
                complain(format!("has SQL on the table {table}, which belongs in src/catalog"));
            }
        }
    }
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}

fn files_of(module: &str) -> Result<Vec<PathBuf>> {
    let folder = Path::new("src").join(module);
    if folder.is_dir() { files_under(&folder) } else { Ok(vec![folder.with_extension("rs")]) }
}

fn files_under(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let below = path.read_dir()?.map(|entry| files_under(&entry?.path()));
    Ok(below.collect::<Result<Vec<_>>>()?.concat())
}

fn catalog_tables() -> Result<Vec<String>> {
    let script = crate::script::whole(Path::new("."))?;
    Ok(words_after(&script, "CREATE TABLE strata_internal.").map(String::from).collect())
}

fn first_word(text: &str) -> &str {
    text.trim_start().split(|it: char| !it.is_alphanumeric() && it != '_').next().unwrap_or("")
}

fn words_after<'a>(text: &'a str, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(prefix).skip(1).map(first_word)
}

/// The top modules that a file names. In the top file of a module, `super` is the crate too.
fn imported(source: &str, is_top: bool) -> impl Iterator<Item = &str> {
    let roots = ["crate::", "super::"].into_iter().take(1 + usize::from(is_top));
    let paths = roots.flat_map(|root| source.split(root).skip(1));
    paths.flat_map(|path| {
        let group = path.strip_prefix('{').and_then(|rest| rest.split(';').next());
        group.unwrap_or(first_word(path)).split(',').map(first_word)
    })
}

#[test]
fn it_finds_every_spelling_of_an_import() {
    let source = "use crate::a::B; use crate::{c, d::e};\nfn f() { crate::g::h(super::i, j) }";
    assert_eq!(Vec::from_iter(imported(source, false)), ["a", "c", "d", "g"]);
    assert_eq!(imported(source, true).last(), Some("i"));
}
