//! Finding a file's digest in a checksum file.

use percent_encoding::percent_decode_str;

use super::{Algorithm, Checksum};

/// Why a checksum file is of no use. The text never quotes it: it may be some other, secret file.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ListError {
    #[error("is an HTML or XML page; check the path or URL, and that it needs no login")]
    Markup,
    #[error("is binary, or UTF-16 with no byte order mark; give the list as UTF-8 text")]
    Binary,
    #[error("holds no digest; give a file as `sha256sum` writes it, or the digest itself")]
    Empty,
    #[error(
        "has no line for {0:?}; check that it belongs to this image, or give the digest itself"
    )]
    Unlisted(String),
    #[error(
        "names {name:?} in line {line}, but with no md5, sha1 or sha2 digest of the right length; \
         give the digest itself"
    )]
    Unusable { name: String, line: usize },
    #[error("has different digests that fit, in lines {0} and {1}; give the digest itself")]
    Ambiguous(usize, usize),
}

struct Entry<'a> {
    line: usize,
    checksum: Checksum,
    /// Without its folders. A lone digest has none.
    name: Option<&'a str>,
}

/// The strongest digest that `text` has for the file `wanted`. A source with no name, such as
/// standard input, needs a list of one file.
pub fn find(text: &str, wanted: Option<&str>) -> Result<Checksum, ListError> {
    if text.contains('\0') {
        return Err(ListError::Binary);
    }
    if text.trim_start().starts_with('<') {
        return Err(ListError::Markup);
    }
    let entries: Vec<_> = lines(text).filter_map(Entry::parse).collect();
    let Some(wanted) = wanted.map(base_name) else {
        return strongest(entries.iter())?.ok_or(ListError::Empty);
    };
    let fits: [&dyn Fn(&Entry<'_>) -> bool; 3] = [
        &|entry| entry.name == Some(wanted),
        &|entry| entry.name.is_some_and(|it| loose(it) == loose(wanted)),
        &|entry| entry.name.is_none(),
    ];
    for fits in fits {
        if let Some(checksum) = strongest(entries.iter().filter(|entry| fits(entry)))? {
            return Ok(checksum);
        }
    }
    let name = wanted.to_owned();
    let mut unparsed = lines(text).filter(|&line| Entry::parse(line).is_none());
    Err(match unparsed.find(|(_, text)| text.contains(wanted)) {
        Some((line, _)) => ListError::Unusable { name, line },
        None if entries.is_empty() => ListError::Empty,
        None => ListError::Unlisted(name),
    })
}

/// Numbered, and without comments or a PGP signature.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.lines().flat_map(|line| line.split('\r'));
    // Files that were joined with `cat` keep their byte order marks.
    (1..)
        .zip(lines.map(|line| line.trim_start_matches('\u{FEFF}').trim()))
        .take_while(|(_, line)| !line.starts_with("-----BEGIN PGP SIGNATURE"))
        .filter(|(_, line)| !line.starts_with(['#', ';']))
}

fn strongest<'a>(
    entries: impl Iterator<Item = &'a Entry<'a>>,
) -> Result<Option<Checksum>, ListError> {
    let mut entries: Vec<_> = entries.collect();
    entries.sort_by_key(|entry| entry.checksum.algorithm);
    for [one, other] in entries.array_windows() {
        if one.checksum.algorithm == other.checksum.algorithm && one.checksum != other.checksum {
            return Err(ListError::Ambiguous(one.line, other.line));
        }
    }
    Ok(entries.last().map(|entry| entry.checksum.clone()))
}

fn base_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

/// A name as it survives a URL, and a file system that ignores case.
fn loose(name: &str) -> String {
    percent_decode_str(name).decode_utf8_lossy().to_lowercase()
}

impl<'a> Entry<'a> {
    fn parse((line, text): (usize, &'a str)) -> Option<Self> {
        // GNU tools flag a line whose name has escapes.
        let text = text.strip_prefix('\\').unwrap_or(text);
        let forms = [lone, gnu, tagged, powershell, name_first];
        let (checksum, name) = forms.iter().find_map(|form| form(text))?;
        let name = Some(base_name(name)).filter(|name| !["", "-", "stdin"].contains(name));
        Some(Self {
            line,
            checksum,
            name,
        })
    }
}

/// `DIGEST` or `sha256:DIGEST`
fn lone(line: &str) -> Option<(Checksum, &str)> {
    Some((line.parse().ok()?, ""))
}

/// `DIGEST  NAME` or `DIGEST *NAME`
fn gnu(line: &str) -> Option<(Checksum, &str)> {
    let (digest, name) = line.split_once(char::is_whitespace)?;
    let name = name.trim_start();
    Some((digest.parse().ok()?, name.strip_prefix('*').unwrap_or(name)))
}

/// BSD's `SHA256 (NAME) = DIGEST`, or OpenSSL's `SHA2-256(NAME)= DIGEST`
fn tagged(line: &str) -> Option<(Checksum, &str)> {
    let (left, digest) = line.rsplit_once('=')?;
    let (algorithm, name) = left.trim_end().strip_suffix(')')?.split_once('(')?;
    Some((format!("{algorithm}:{digest}").parse().ok()?, name))
}

/// `SHA256  DIGEST  NAME`, a row of `Get-FileHash`
fn powershell(line: &str) -> Option<(Checksum, &str)> {
    let (algorithm, rest) = line.split_once(char::is_whitespace)?;
    let algorithm = Algorithm::named(algorithm)?;
    gnu(rest.trim_start()).filter(|(checksum, _)| checksum.algorithm == algorithm)
}

/// `NAME: DIGEST` or `NAME DIGEST`, or the `Hash : DIGEST` of `Get-FileHash | Format-List`
fn name_first(line: &str) -> Option<(Checksum, &str)> {
    let (name, digest) = line.rsplit_once(char::is_whitespace)?;
    let name = match name.trim_end().trim_end_matches(':').trim_end() {
        "Hash" => "",
        // Neither the name of another algorithm, nor a tagged line of one.
        name if name.contains('.') && !name.ends_with('=') => name,
        _ => return None,
    };
    Some((digest.parse().ok()?, name))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In `text`, `@` stands for the right sha256 digest, `!` for another, and `$` for an md5.
    fn found(text: &str, wanted: Option<&str>) -> Result<(), ListError> {
        let right = "ab".repeat(32);
        let text = text.replace('@', &right).replace('!', &"cd".repeat(32));
        let checksum = find(&text.replace('$', &"ef".repeat(16)), wanted)?;
        assert_eq!(checksum.to_string(), format!("sha256:{right}"), "{text}");
        Ok(())
    }

    #[test]
    fn every_usual_form_is_read() {
        for text in [
            "@",
            "SHA256: @\n\n",
            "@  -\n",
            "SHA2-256(stdin)= @",
            "!  old my disk.img\n@  my disk.img\n!  my disk.img.gz\n",
            "! *other\r\n@ *my disk.img\r\n",
            "!\tother\r@\tmy disk.img\r",
            "!  other\n\u{FEFF}@  my disk.img",
            "@  ./my disk.img\n@  /srv/out/my disk.img\n",
            "\\@  C:\\\\out\\\\my disk.img",
            "!  other\n@  https://example.org/my%20disk.img",
            "!  other\n@  MY DISK.IMG",
            "!  MY DISK.IMG\n@  my disk.img\n!",
            "# !  my disk.img\n; a comment\n@  my disk.img",
            "SHA256 (my disk.img) = @\nMD5 (my disk.img) = $\nBLAKE3 (my disk.img) = !",
            "SHA2-256(a (1)/my disk.img)= @",
            "Algorithm  Hash  Path\n---------  ----  ----\nSHA256     @     C:\\out\\my disk.img",
            "Algorithm : SHA256\r\nHash      : @\r\nPath      : C:\\out\\my disk.img",
            "other.img: !\nmy disk.img: @",
            "other.img\t!\nmy disk.img\t@",
            "SHA256 hash of my disk.img:\r\n@\r\nCertUtil: -hashfile command completed",
            "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n# my disk.img: 5 bytes\n\
             SHA256 (my disk.img) = @\n-----BEGIN PGP SIGNATURE-----\n\n!  my disk.img\n",
        ] {
            assert_eq!(found(text, Some("my disk.img")), Ok(()), "{text}");
        }
        assert_eq!(found("@  any.img\n$  any.img", None), Ok(()));
    }

    #[test]
    fn a_list_that_is_of_no_use_says_why() {
        use ListError::*;
        let name = || "disk.img".to_owned();
        for (text, error) in [
            ("", Empty),
            ("Not Found", Empty),
            ("\n<!DOCTYPE html>\n@", Markup),
            ("a\0b\0", Binary),
            ("@  disk.img.gz", Unlisted(name())),
            ("@  a/disk.img\n\n!  b/disk.img", Ambiguous(1, 3)),
            ("@\n!", Ambiguous(1, 2)),
            (
                "!  other\n@0  disk.img",
                Unusable {
                    name: name(),
                    line: 2,
                },
            ),
            (
                "SHA3-256 (disk.img) = @",
                Unusable {
                    name: name(),
                    line: 1,
                },
            ),
        ] {
            assert_eq!(found(text, Some("disk.img")), Err(error), "{text}");
        }
        assert_eq!(found("@  a\n!  b", None), Err(Ambiguous(1, 2)));
    }
}
