//! Writes each fuzz target's seeds and dictionary to `fuzz/corpus`.

use std::{fs, io, path::Path};

fn main() -> io::Result<()> {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fuzz/corpus");
    for harness in gimbal_fuzz::ALL {
        let folder = corpus.join(harness.name);
        fs::create_dir_all(&folder)?;
        for (number, seed) in (harness.seeds)().iter().enumerate() {
            fs::write(folder.join(format!("seed-{number}")), seed)?;
        }
        let entry = |word: &[u8]| {
            let escaped: String = word.iter().map(|byte| format!("\\x{byte:02x}")).collect();
            format!("\"{escaped}\"\n")
        };
        fs::write(folder.with_extension("dict"), harness.words().map(entry).collect::<String>())?;
    }
    Ok(())
}
