//! Keeps parameter values out of the store.
//!
//! After a crash the log must be replayed with the values that it was accepted under, so a
//! checkpoint stores them, encrypted. The key is a file in the state directory, which no backup
//! includes.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{self, SystemRandom};
use serde::{Deserialize, Serialize};
use weir_core::state;
use weir_store::StoreError;

const KEY_FILE: &str = "params.key";
const KEY_BYTES: usize = 32;

/// The names and values of a spec's parameters.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct EncryptedParams {
    nonce: [u8; NONCE_LEN],
    ciphertext: Vec<u8>,
}

fn convert_crypto_error(_: ring::error::Unspecified) -> io::Error {
    io::Error::other("the cipher or the random number generator failed")
}

fn read_key(state_directory: &Path) -> io::Result<LessSafeKey> {
    let bytes = fs::read(state_directory.join(KEY_FILE))?;
    let key = UnboundKey::new(&CHACHA20_POLY1305, &bytes).map_err(|_| {
        io::Error::new(
            io::ErrorKind::InvalidData,
            format!("the key is not {KEY_BYTES} bytes long; delete it"),
        )
    })?;
    Ok(LessSafeKey::new(key))
}

fn create_key(state_directory: &Path) -> io::Result<()> {
    let bytes: [u8; KEY_BYTES] = rand::generate(&SystemRandom::new())
        .map_err(convert_crypto_error)?
        .expose();
    let temporary_path = state_directory.join(format!(".{KEY_FILE}"));
    let mut file = File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(&temporary_path)?;
    file.write_all(&bytes)?;
    file.sync_all()?;
    fs::rename(temporary_path, state_directory.join(KEY_FILE))?;
    File::open(state_directory)?.sync_all()
}

impl EncryptedParams {
    /// Encrypts `params` with the key in `state_directory`, which is created if it does not exist.
    pub fn encrypt(
        params: &[(String, String)],
        state_directory: &Path,
    ) -> Result<Self, StoreError> {
        let key_path = state_directory.join(KEY_FILE);
        let encrypt = |mut bytes: Vec<u8>| -> io::Result<Self> {
            if !key_path.exists() {
                create_key(state_directory)?;
            }
            let nonce: [u8; NONCE_LEN] = rand::generate(&SystemRandom::new())
                .map_err(convert_crypto_error)?
                .expose();
            read_key(state_directory)?
                .seal_in_place_append_tag(
                    Nonce::assume_unique_for_key(nonce),
                    Aad::empty(),
                    &mut bytes,
                )
                .map_err(convert_crypto_error)?;
            Ok(Self {
                nonce,
                ciphertext: bytes,
            })
        };
        encrypt(state::encode(&params)?)
            .map_err(|error| StoreError::Failed(format!("{}: {error}", key_path.display())))
    }

    /// Returns `None` if `state_directory` does not have the key, as after a restore or on another
    /// machine.
    pub fn decrypt(&self, state_directory: &Path) -> Option<Vec<(String, String)>> {
        let key = read_key(state_directory).ok()?;
        let mut bytes = self.ciphertext.clone();
        let plaintext = key
            .open_in_place(
                Nonce::assume_unique_for_key(self.nonce),
                Aad::empty(),
                &mut bytes,
            )
            .ok()?;
        state::decode(plaintext).ok()
    }
}
