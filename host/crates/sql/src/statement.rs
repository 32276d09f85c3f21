//! Reads just enough of a statement to find its verb and its placeholders.

use std::{borrow::Cow, fmt::Write};

// The fuzz target includes this file by its path, and has stand-ins for these three types alone.
use super::{Dialect, Fault, Value};

/// Any other could end the transaction, or change the session for the next call.
const VERBS: [&str; 8] = [
    "SELECT", "INSERT", "UPDATE", "DELETE", "WITH", "MERGE", "REPLACE", "CALL",
];

/// Refuses a statement that does not begin with one of [`VERBS`], after any comments and brackets.
pub(super) fn check(mut statement: &str) -> Result<(), Fault> {
    loop {
        statement = statement.trim_start_matches(|c: char| c.is_whitespace() || c == '(');
        // MySQL runs what is inside `/*! */`, and only PostgreSQL nests comments.
        let plain =
            |comment: &&str| !comment[2..].starts_with(['!', 'M']) && !comment[2..].contains("/*");
        let is_comment = statement.starts_with("--") || statement.starts_with("/*");
        let Some(comment) = is_comment
            .then(|| token(statement, Dialect::Postgres))
            .filter(plain)
        else {
            break;
        };
        statement = &statement[comment.len()..];
    }
    let verb = statement
        .split(|c: char| !c.is_ascii_alphabetic())
        .next()
        .unwrap_or_default();
    if VERBS
        .iter()
        .any(|allowed| allowed.eq_ignore_ascii_case(verb))
    {
        return Ok(());
    }
    let verbs = VERBS.join(", ");
    Err(Fault::Refused(format!(
        "a statement begins with one of {verbs}, and not {statement:.20}"
    )))
}

/// Spells each `?` as the server needs it. As in JDBC, `??` is PostgreSQL's own `?` operator.
pub(super) fn bind<'a>(
    statement: &'a str,
    params: &[Value],
    dialect: Dialect,
) -> Result<Cow<'a, str>, Fault> {
    if !statement.contains('?') {
        return Ok(statement.into());
    }
    let mut rest = statement;
    let mut bound = String::with_capacity(statement.len() + 32);
    let mut used = 0;
    while !rest.is_empty() {
        let token = token(rest, dialect);
        rest = &rest[token.len()..];
        if token != "?" {
            bound.push_str(if token == "??" { "?" } else { token });
            continue;
        }
        used += 1;
        // With no type, a decimal could be taken for an integer, or by MySQL for a float.
        let _ = match (dialect, params.get(used - 1)) {
            (Dialect::Postgres, Some(Value::Decimal(_))) => write!(bound, "${used}::numeric"),
            (Dialect::Postgres, _) => write!(bound, "${used} "),
            (Dialect::MySql, Some(Value::Decimal(digits))) => {
                write!(bound, "CAST(? AS DECIMAL(65,{}))", scale(digits)?)
            }
            (Dialect::MySql, _) => write!(bound, "?"),
        };
    }
    match used {
        0 => Ok(bound.into()),
        _ if used == params.len() => Ok(bound.into()),
        _ => Err(Fault::Refused(format!(
            "the statement has {used} placeholders, and {} parameters",
            params.len()
        ))),
    }
}

/// The digits after the point. MySQL would round or clip, and not say so.
fn scale(decimal: &str) -> Result<i64, Fault> {
    const MAX_SCALE: i64 = 30;
    const MAX_PRECISION: i64 = 65;
    let refused = || {
        Fault::Refused(format!(
            "{decimal:.80} is not a decimal that MySQL can hold"
        ))
    };

    let (mantissa, exponent) = decimal.split_once(['e', 'E']).unwrap_or((decimal, "0"));
    let exponent = i64::from(exponent.parse::<i16>().map_err(|_| refused())?);
    let unsigned = mantissa.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let is_number = !whole.is_empty()
        && whole
            .bytes()
            .chain(fraction.bytes())
            .all(|byte| byte.is_ascii_digit());

    let before_point = (whole.len() as i64 + exponent).max(0);
    let after_point = (fraction.len() as i64 - exponent).max(0);
    if is_number && after_point <= MAX_SCALE && before_point + after_point <= MAX_PRECISION {
        Ok(after_point)
    } else {
        Err(refused())
    }
}

/// What `text` begins with: a whole string, quoted name or comment, or else a character or two.
fn token(text: &str, dialect: Dialect) -> &str {
    let through = |end: &str, from: usize| {
        text[from..]
            .find(end)
            .map_or(text.len(), |at| from + at + end.len())
    };
    let quoted = |from: usize, escapes: bool| {
        let quote = text.as_bytes()[from - 1];
        let mut bytes = text.bytes().enumerate().skip(from);
        while let Some((at, byte)) = bytes.next() {
            match byte {
                b'\\' if escapes => drop(bytes.next()),
                _ if byte == quote => return at + 1,
                _ => {}
            }
        }
        text.len()
    };
    let length = match (text.as_bytes(), dialect) {
        ([b'-', b'-', ..], Dialect::Postgres)
        | ([b'-', b'-', b' ' | b'\t', ..] | [b'#', ..], Dialect::MySql) => through("\n", 1),
        ([b'/', b'*', ..], _) => through("*/", 2),
        ([b'$', b'$', ..], Dialect::Postgres) => through("$$", 2),
        ([b'E' | b'e', b'\'', ..], Dialect::Postgres) => quoted(2, true),
        ([b'\'' | b'"', ..], _) => quoted(1, dialect == Dialect::MySql),
        ([b'`', ..], Dialect::MySql) => quoted(1, false),
        ([b'?', b'?', ..], Dialect::Postgres) => 2,
        ([first, ..], _) if first.is_ascii_alphabetic() => {
            text.bytes().take_while(u8::is_ascii_alphabetic).count()
        }
        _ => text.ceil_char_boundary(1),
    };
    &text[..length]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_question_mark_outside_strings_and_comments_is_a_placeholder() {
        let params = [Value::Null, Value::Decimal("1.50".into())];
        let postgres =
            r#"SELECT ?, '?''?', E'\'?', LIKE'\', "?", $$?$$, j ?? 'k' /* ? */ + ? -- ?"#;
        let bound = r#"SELECT $1 , '?''?', E'\'?', LIKE'\', "?", $$?$$, j ? 'k' /* ? */ + $2::numeric -- ?"#;
        assert_eq!(bind(postgres, &params, Dialect::Postgres).unwrap(), bound);
        let mysql = bind(r"SELECT ?, '温\'?', `?`, 1--? # ?", &params, Dialect::MySql).unwrap();
        assert_eq!(
            mysql,
            r"SELECT ?, '温\'?', `?`, 1--CAST(? AS DECIMAL(65,2)) # ?"
        );
    }

    #[test]
    fn a_statement_cannot_end_the_transaction() {
        assert!(check(" -- why\n/* how */ (select 1)").is_ok());
        for statement in [
            "commit",
            "/* select */ COMMIT",
            "/*! COMMIT */ select",
            "/* /* */ select */ COMMIT",
            "",
            "SET a = 1",
        ] {
            assert!(check(statement).is_err(), "{statement}");
        }
    }
}
