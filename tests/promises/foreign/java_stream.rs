//! Writes Java serialization by hand, for shapes that would take thousands of lines of Java.

const NULL: u8 = 0x70;
const REFERENCE: u8 = 0x71;
const CLASS: u8 = 0x72;
const OBJECT: u8 = 0x73;
const STRING: u8 = 0x74;
const ARRAY: u8 = 0x75;
const END: u8 = 0x78;
const SERIALIZABLE: u8 = 2;
const FIRST_HANDLE: u32 = 0x7E_0000;

pub struct JavaStream {
    pub bytes: Vec<u8>,
    next_handle: u32,
}

impl JavaStream {
    /// Begins an event 1:1 whose key is its uid. The values of `more_fields` must follow.
    pub fn event(uid: &str, more_fields: &[&str]) -> Self {
        let mut stream = Self {
            bytes: b"\xAC\xED\x00\x05".to_vec(),
            next_handle: FIRST_HANDLE,
        };
        stream.object(|stream| {
            stream.class(
                "Event",
                &[&["eventId", "uuid", "key"], more_fields].concat(),
            );
            stream.null();
        });
        for value in ["1:1", uid, uid] {
            stream.string(value);
        }
        stream
    }

    pub fn null(&mut self) {
        self.bytes.push(NULL);
    }

    pub fn reference(&mut self, handle: u32) {
        self.bytes.push(REFERENCE);
        self.bytes.extend(handle.to_be_bytes());
    }

    pub fn string(&mut self, text: &str) -> u32 {
        self.bytes.push(STRING);
        self.text(text);
        self.new_handle()
    }

    /// Describes a class whose fields are all objects. Its parent must follow: a class, a reference or null.
    pub fn class(&mut self, name: &str, fields: &[&str]) -> u32 {
        self.bytes.push(CLASS);
        let handle = self.new_handle();
        self.text(name);
        let serial_version = [0; 8];
        self.bytes.extend(serial_version);
        self.bytes.push(SERIALIZABLE);
        self.bytes
            .extend(u16::try_from(fields.len()).unwrap().to_be_bytes());
        for field in fields {
            self.bytes.push(b'L');
            self.text(field);
            self.string("Ljava/lang/Object;");
        }
        self.bytes.push(END);
        handle
    }

    /// Begins an object of the class that `class` writes. Its fields' values must follow, the eldest class's first.
    pub fn object(&mut self, class: impl FnOnce(&mut Self)) -> u32 {
        self.bytes.push(OBJECT);
        class(self);
        self.new_handle()
    }

    /// Begins an array of a class such as `[B`. Its elements must follow.
    pub fn array(&mut self, class: &str, length: u32) -> u32 {
        self.bytes.push(ARRAY);
        self.class(class, &[]);
        self.null();
        self.bytes.extend(length.to_be_bytes());
        self.new_handle()
    }

    fn text(&mut self, text: &str) {
        self.bytes
            .extend(u16::try_from(text.len()).unwrap().to_be_bytes());
        self.bytes.extend(text.as_bytes());
    }

    fn new_handle(&mut self) -> u32 {
        self.next_handle += 1;
        self.next_handle - 1
    }
}
