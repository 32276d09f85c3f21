//! Reads Java serialization as JSON. No class is loaded and nothing is run: it is only parsed.
//!
//! A bean becomes an object of its fields. Of the JDK's own classes, only plain values and
//! collections are known.

mod values;

use std::{iter, rc::Rc};

use anyhow::{Context, Result, bail, ensure};
use bytes::Buf;
use serde_json::json;

use super::TooLarge;

pub(super) const MAGIC: &[u8] = b"\xAC\xED\x00\x05";
const MAX_DEPTH: usize = 64;
const FIRST_HANDLE: u32 = 0x7E_0000;

const NULL: u8 = 0x70;
const REFERENCE: u8 = 0x71;
const CLASS: u8 = 0x72;
const OBJECT: u8 = 0x73;
const STRING: u8 = 0x74;
const ARRAY: u8 = 0x75;
const BLOCK: u8 = 0x77;
const END: u8 = 0x78;
const LONG_BLOCK: u8 = 0x7A;
const LONG_STRING: u8 = 0x7C;
const ENUM: u8 = 0x7E;

const HAS_WRITE_OBJECT: u8 = 1;
const EXTERNALIZABLE: u8 = 4;

type Json = Rc<str>;

struct Class {
    name: String,
    flags: u8,
    /// Each with its type's letter.
    fields: Vec<(u8, String)>,
    parent: Option<Rc<Class>>,
    ancestors: usize,
}

impl Class {
    fn is_external(&self) -> bool {
        self.flags & EXTERNALIZABLE != 0
    }
}

#[derive(Clone)]
enum Handle {
    /// Still being read.
    Open,
    Class(Rc<Class>),
    Value(Json),
}

/// An object's fields, and whatever else its classes wrote.
#[derive(Default)]
struct Object {
    fields: Vec<(String, Json)>,
    block: Vec<u8>,
    items: Vec<Json>,
}

struct Stream<'a> {
    rest: &'a [u8],
    handles: Vec<Handle>,
    depth: usize,
    /// References can make a short stream stand for endless text, so all that is put together is
    /// counted.
    charged_bytes: usize,
    max_bytes: usize,
}

pub(super) fn to_json(bytes: &[u8], max_bytes: usize) -> Result<String> {
    TooLarge::check("event", bytes.len(), max_bytes)?;
    let mut stream = Stream {
        rest: &bytes[MAGIC.len()..],
        handles: Vec::new(),
        depth: 0,
        charged_bytes: 0,
        max_bytes,
    };
    let json = stream
        .value()
        .map_err(|error| match error.is::<bytes::TryGetError>() {
            true => anyhow::anyhow!("the Java serialization ends early"),
            false => error.context("the Java serialization cannot be read"),
        })?;
    ensure!(
        json.starts_with('{'),
        "the body is Java serialization, and not an event: send a bean, or JSON"
    );
    TooLarge::check("event", json.len(), max_bytes)?;
    Ok(json.to_string())
}

impl<'a> Stream<'a> {
    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        let available = self.rest.len();
        Ok(self.rest.split_off(..length).ok_or(bytes::TryGetError {
            requested: length,
            available,
        })?)
    }

    fn text(&mut self, long: bool) -> Result<String> {
        let length = if long {
            self.rest.try_get_u64()?.try_into()?
        } else {
            self.rest.try_get_u16()?.into()
        };
        Ok(cesu8::from_java_cesu8(self.take(length)?)
            .ok()
            .context("a string is not valid Unicode")?
            .into())
    }

    /// Counts text that has been produced, and fails once it is eight times the size limit.
    fn charge(&mut self, bytes: usize) -> Result<()> {
        self.charged_bytes += bytes + 1;
        Ok(TooLarge::check(
            "event",
            self.charged_bytes / 8,
            self.max_bytes,
        )?)
    }

    fn handle(&mut self) -> Result<Handle> {
        let number = self.rest.try_get_u32()?.wrapping_sub(FIRST_HANDLE);
        self.handles
            .get(number as usize)
            .cloned()
            .context("a reference leads nowhere")
    }

    /// Reads something that others may refer to once it is whole.
    fn with_handle<T: Clone>(
        &mut self,
        keep: fn(T) -> Handle,
        read: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let number = self.handles.len();
        self.handles.push(Handle::Open);
        self.depth += 1;
        ensure!(
            self.depth <= MAX_DEPTH,
            "it is nested more than {MAX_DEPTH} levels deep"
        );
        let whole = read(self)?;
        self.depth -= 1;
        self.handles[number] = keep(whole.clone());
        Ok(whole)
    }

    fn value(&mut self) -> Result<Json> {
        let json = match self.rest.try_get_u8()? {
            NULL => "null".into(),
            REFERENCE => match self.handle()? {
                Handle::Value(json) => json,
                _ => bail!("an object refers back to itself"),
            },
            tag @ (STRING | LONG_STRING) => self.with_handle(Handle::Value, |stream| {
                Ok(json!(stream.text(tag == LONG_STRING)?).to_string().into())
            })?,
            tag @ (OBJECT | ARRAY | ENUM) => {
                let class = self.class()?.context("an object has no class")?;
                self.with_handle(Handle::Value, |stream| match tag {
                    OBJECT => values::json(&class, stream.object(&class)?).map(Into::into),
                    ARRAY => stream.array(&class),
                    _ => stream.value(),
                })?
            }
            tag => bail!("it holds something that is not data (type code {tag:#x})"),
        };
        self.charge(json.len())?;
        Ok(json)
    }

    fn class(&mut self) -> Result<Option<Rc<Class>>> {
        Ok(match self.rest.try_get_u8()? {
            NULL => None,
            REFERENCE => match self.handle()? {
                Handle::Class(class) => Some(class),
                _ => bail!("a reference to a class leads to something else"),
            },
            CLASS => Some(self.with_handle(Handle::Class, Self::new_class)?),
            _ => bail!("it holds a proxy, or something else that is not data"),
        })
    }

    fn new_class(&mut self) -> Result<Rc<Class>> {
        let name = self.text(false)?;
        let _serial_version_uid = self.take(8)?;
        let flags = self.rest.try_get_u8()?;
        let mut fields = Vec::new();
        for _ in 0..self.rest.try_get_u16()? {
            let letter = self.rest.try_get_u8()?;
            let name = self.text(false)?;
            if matches!(letter, b'L' | b'[') {
                // An object or array field also names its type, which JSON has no use for.
                self.value()?;
            }
            fields.push((letter, name));
        }
        self.annotations(&mut Object::default())?;
        let parent = self.class()?;
        let ancestors = parent.as_ref().map_or(0, |parent| parent.ancestors + 1);
        ensure!(
            ancestors <= MAX_DEPTH,
            "a class has more than {MAX_DEPTH} ancestors"
        );
        Ok(Rc::new(Class {
            name,
            flags,
            fields,
            parent,
            ancestors,
        }))
    }

    fn field(&mut self, letter: u8) -> Result<Json> {
        let rest = &mut self.rest;
        let json = match letter {
            b'B' => rest.try_get_i8()?.to_string(),
            b'S' => rest.try_get_i16()?.to_string(),
            b'I' => rest.try_get_i32()?.to_string(),
            b'J' => rest.try_get_i64()?.to_string(),
            b'F' => serde_json::to_string(&rest.try_get_f32()?)?,
            b'D' => serde_json::to_string(&rest.try_get_f64()?)?,
            b'Z' => (rest.try_get_u8()? != 0).to_string(),
            b'C' => json!(String::from_utf16_lossy(&[rest.try_get_u16()?])).to_string(),
            _ => return self.value(),
        };
        self.charge(json.len())?;
        Ok(json.into())
    }

    fn array(&mut self, class: &Class) -> Result<Json> {
        // The class of an array is named `[` and then the letter of its element type.
        let letter = *class
            .name
            .as_bytes()
            .get(1)
            .context("an array has no type")?;
        let mut json = "[".to_owned();
        for index in 0..self.rest.try_get_u32()? {
            if index > 0 {
                json.push(',');
            }
            json.push_str(&self.field(letter)?);
        }
        Ok((json + "]").into())
    }

    /// The eldest class writes first, and an externalizable class writes for its ancestors too.
    ///
    /// The ancestors are a loop, so that the stack grows only with the nesting. As recursion, 64
    /// objects of 64 ancestors each would overflow it, and that cannot be caught.
    fn object(&mut self, class: &Class) -> Result<Object> {
        let writers: Vec<&Class> = iter::successors(Some(class), |class| {
            class.parent.as_deref().filter(|_| !class.is_external())
        })
        .collect();
        let mut object = Object::default();
        for writer in writers.into_iter().rev() {
            self.class_data(writer, &mut object)?;
        }
        Ok(object)
    }

    /// Adds what one class in an object's lineage wrote.
    fn class_data(&mut self, class: &Class, object: &mut Object) -> Result<()> {
        self.charge(class.name.len())?;
        for (letter, name) in &class.fields {
            self.charge(name.len())?;
            object.fields.push((name.clone(), self.field(*letter)?));
        }
        if class.is_external() || class.flags & HAS_WRITE_OBJECT != 0 {
            self.annotations(object)?;
        }
        Ok(())
    }

    /// Reads the blocks and objects that a class wrote beyond its fields, up to the end marker.
    fn annotations(&mut self, object: &mut Object) -> Result<()> {
        loop {
            if !matches!(self.rest.first(), Some(&(END | BLOCK | LONG_BLOCK))) {
                object.items.push(self.value()?);
                continue;
            }
            let length = match self.rest.try_get_u8()? {
                END => return Ok(()),
                BLOCK => self.rest.try_get_u8()?.into(),
                _ => self.rest.try_get_u32()? as usize,
            };
            object.block.extend(self.take(length)?);
        }
    }
}
