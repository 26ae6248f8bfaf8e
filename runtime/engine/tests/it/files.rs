//! Tensor files, as xlift writes them and as users save them.

use std::io::Write;
use std::path::PathBuf;

use tempfile::TempDir;
use xlift::{DType, Result, Tensor, Tensors, Type, files};

fn scratch(name: &str) -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    (folder, path)
}

fn read_bytes(name: &str, bytes: &[u8]) -> Result<Tensors> {
    let (_folder, path) = scratch(name);
    std::fs::write(&path, bytes).unwrap();
    files::read(&path)
}

fn npy(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': {descr}, 'fortran_order': {fortran}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn counting(dtype: DType, dims: &[usize]) -> Tensor {
    Tensor::from_fn(Type::new(dtype, dims), |i| i)
}

#[test]
fn what_is_written_is_read_back() {
    use DType::*;
    for (name, special) in [("t.safetensors", BF16), ("t.npz", C128)] {
        let tensors = [Bool, I8, U16, I32, U64, F16, F32, F64, C64, special]
            .into_iter()
            .zip([&[][..], &[3], &[2, 0], &[2, 3, 1]].into_iter().cycle())
            .map(|(dtype, dims)| (format!("größe/{dtype}:0"), counting(dtype, dims)))
            .collect();
        let (_folder, path) = scratch(name);
        files::write(&path, &tensors).unwrap();
        assert_eq!(files::read(&path).unwrap(), tensors);
    }
}

#[test]
fn numpy_arrays_are_read_in_any_order() {
    let check =
        |file: Vec<u8>, expected: Tensor| assert_eq!(read_bytes("x.npy", &file).unwrap()["x"], expected);
    check(npy("'|u1'", "True", "(2, 3)", &[0, 3, 1, 4, 2, 5]), counting(DType::U8, &[2, 3]));
    check(npy("'>i2'", "True", "(2, 2)", &[0, 0, 0, 2, 0, 1, 0, 3]), counting(DType::I16, &[2, 2]));
    check(npy("'>c8'", "False", "()", &[64, 0, 0, 0, 0, 0, 0, 0]), Tensor::scalar(DType::C64, 2.0));
    check(npy("'|b1'", "False", "(2,)", &[0, 255]), counting(DType::Bool, &[2]));
}

/// A compressed archive of one array, `x`.
fn npz(array: &[u8]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    let deflated =
        zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Deflated);
    archive.start_file("x.npy", deflated).unwrap();
    archive.write_all(array).unwrap();
    archive.finish().unwrap().into_inner()
}

#[test]
fn compressed_archives_are_read() {
    let file = npz(&npy("'|u1'", "False", "(3,)", &[0, 1, 2]));
    assert_eq!(read_bytes("a.npz", &file).unwrap()["x"], counting(DType::U8, &[3]));
}

#[test]
fn a_damaged_archive_fails_its_checksum() {
    let (_folder, path) = scratch("a.npz");
    files::write(&path, &Tensors::from([("x".into(), Tensor::from_slice(&[6], b"marker").unwrap())]))
        .unwrap();
    let mut file = std::fs::read(&path).unwrap();
    let data = file.windows(6).position(|window| window == b"marker").unwrap();
    file[data] ^= 1;
    assert!(read_bytes("a.npz", &file).unwrap_err().to_string().contains("checksum"));
}

#[test]
fn a_bad_file_is_named_with_its_fault() {
    let nested = format!("\n{}", "[".repeat(9000));
    for (name, bytes, fault) in [
        ("x.npy", npy("'<f4'", "False", "(2,)", &[0; 7]), "takes 8 bytes, but 7"),
        ("x.npy", npy("'<f4'", "False", "(99999999999, 99999)", &[]), "over the limit"),
        ("x.npy", npy("'<U3'", "False", "(1,)", &[0; 12]), "not plain numbers"),
        ("x.npy", npy(&nested, "False", "(1,)", &[]), "not plain numbers"),
        ("x.npy", npy("'<f4'", "False", "(4294967296, 4294967296)", &[]), "over the limit"),
        ("x.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff".to_vec(), "header is over the limit"),
        (
            "x.npz",
            npz(&npy("'|u1'", "False", "(1099511627776,)", &[])),
            "`x`: tensor<1099511627776xui8> takes",
        ),
        ("x.npz", npz(&npy("'|u1'", "False", "(3,)", &[0; 9999])), "more than the 3 bytes"),
        ("x.npy", Vec::new(), "not a valid .npy"),
        ("x.npz", b"PK".to_vec(), "not a valid .npz"),
        ("x.safetensors", vec![9; 20], "not a valid safetensors"),
        ("x.safetensors", b"version https://git-lfs.github.com/spec/v1\n".to_vec(), "git lfs pull"),
        ("x.csv", b"1,2".to_vec(), ".safetensors, .npz or .npy"),
    ] {
        let message = read_bytes(name, &bytes).unwrap_err().to_string();
        assert!(message.contains(name) && message.contains(fault), "{message}");
    }
}

#[test]
fn a_failed_write_leaves_the_old_file_and_nothing_else() {
    let (folder, path) = scratch("x.npz");
    let mut tensors = Tensors::from([("a".into(), counting(DType::F32, &[4]))]);
    files::write(&path, &tensors).unwrap();
    let before = files::read(&path).unwrap();
    tensors.insert("b".into(), counting(DType::BF16, &[4]));
    assert!(files::write(&path, &tensors).unwrap_err().to_string().contains("use a .safetensors file"));
    assert_eq!(files::read(&path).unwrap(), before);
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}

/// So a signal, which runs no destructor, has nothing to leave behind.
#[test]
#[cfg(target_os = "linux")]
fn a_file_has_no_name_until_it_is_whole() {
    let (folder, path) = scratch("x.bin");
    files::write_whole(&path, |file| {
        file.write_all(b"whole").unwrap();
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
        Ok(())
    })
    .unwrap();
    assert_eq!(std::fs::read(&path).unwrap(), b"whole");
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn a_replaced_file_keeps_its_permissions_and_the_links_to_it() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let (folder, path) = scratch("private.bin");
    let link = folder.path().join("link.bin");
    files::write_bytes(&path, b"old").unwrap();
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
    symlink(&path, &link).unwrap();
    files::write_bytes(&link, b"new").unwrap();
    assert_eq!(std::fs::read(&path).unwrap(), b"new");
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}
