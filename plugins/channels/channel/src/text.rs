//! Makes text from events safe to send: escaped, on one line, and no longer than a limit.

/// The characters that a service would act on, each with the text to write in its place.
pub type Escapes<'a> = [(char, &'a str)];

const ELLIPSIS: &str = "…";

/// Escapes text and puts it on one line. If it is then longer than `max_bytes`, it is truncated and
/// ends in an ellipsis. It is never cut inside a character or an escape.
pub(crate) fn sanitize(text: &str, max_bytes: usize, escapes: &Escapes) -> String {
    let mut output = String::new();
    // The length of the longest output so far that leaves room for the ellipsis.
    let mut truncate_at = 0;
    for character in text.chars() {
        match escapes.iter().find(|(special, _)| *special == character) {
            Some((_, escaped)) => output.push_str(escaped),
            None if is_control_or_line_break(character) => output.push(' '),
            None => output.push(character),
        }
        if output.len() > max_bytes {
            output.truncate(truncate_at);
            output.push_str(ELLIPSIS);
            break;
        }
        if output.len() + ELLIPSIS.len() <= max_bytes {
            truncate_at = output.len();
        }
    }
    output
}

fn is_control_or_line_break(character: char) -> bool {
    const LINE_SEPARATOR: char = '\u{2028}';
    const PARAGRAPH_SEPARATOR: char = '\u{2029}';
    character.is_control() || matches!(character, LINE_SEPARATOR | PARAGRAPH_SEPARATOR)
}

#[test]
fn text_is_cut_to_its_limit_between_characters_and_escapes() {
    let cuts =
        [14, 13, 11, 10, 5].map(|max_bytes| sanitize("温<度\n!!!", max_bytes, &[('<', "&lt;")]));
    assert_eq!(
        cuts,
        ["温&lt;度 !!!", "温&lt;度…", "温&lt;…", "温&lt;…", "…"]
    );
}
