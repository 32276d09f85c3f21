//! WASI 0.2: clocks, random numbers, and stdout and stderr into the log. No files, sockets or
//! environment.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use wasmtime::component::ResourceTable;
use wasmtime_wasi::{
    WasiCtx, WasiCtxView, WasiView,
    cli::{IsTerminal, StdoutStream},
    p2::{OutputStream, Pollable, StreamError},
};

use super::Guest;
use crate::log::Log;

const MAX_HANDLES: usize = 10_000;
const MAX_RANDOM_BYTES: u64 = 1 << 20;
const WRITE_BYTES: usize = 64 << 10;

pub(super) struct Wasi {
    ctx: WasiCtx,
    table: ResourceTable,
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        let Wasi { ctx, table } = &mut **self.wasi.get_or_insert_with(|| {
            let output = |stderr| Output {
                log: self.log.clone(),
                stderr,
            };
            let ctx = WasiCtx::builder()
                .stdout(output(false))
                .stderr(output(true))
                .allow_tcp(false)
                .allow_udp(false)
                .max_random_size(MAX_RANDOM_BYTES)
                .build();
            let mut table = ResourceTable::new();
            table.set_max_capacity(MAX_HANDLES);
            Box::new(Wasi { ctx, table })
        });
        WasiCtxView { ctx, table }
    }
}

#[derive(Clone)]
struct Output {
    log: Arc<Mutex<Log>>,
    stderr: bool,
}

impl IsTerminal for Output {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Output {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    /// For WASI 0.3, which is not linked.
    fn async_stream(&self) -> Box<dyn tokio::io::AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }
}

#[async_trait::async_trait]
impl Pollable for Output {
    async fn ready(&mut self) {}
}

impl OutputStream for Output {
    fn write(&mut self, bytes: Bytes) -> Result<(), StreamError> {
        self.log
            .lock()
            .write(self.stderr, &bytes)
            .map_err(|stop| StreamError::Trap(stop.into()))
    }

    fn flush(&mut self) -> Result<(), StreamError> {
        Ok(())
    }

    fn check_write(&mut self) -> Result<usize, StreamError> {
        Ok(WRITE_BYTES)
    }
}
