//! A `.a` file in the System V format, with an index and one member. It holds no times or owners.

use xlift_hlo::Result;

use super::Object;

const MAGIC: &[u8] = b"!<arch>\n";
const HEADER_BYTES: usize = 60;

impl Object {
    /// The bytes of a `.a` file.
    pub fn archive(&self) -> Result<Vec<u8>> {
        let names: Vec<u8> = self.exports.iter().flat_map(|(name, _)| name.bytes().chain([0])).collect();
        let index_bytes = (4 + 4 * self.exports.len() + names.len()).next_multiple_of(2);
        let member_offset = MAGIC.len() + HEADER_BYTES + index_bytes;
        let numbers = [self.exports.len()].into_iter().chain(self.exports.iter().map(|_| member_offset));
        let mut index: Vec<u8> =
            numbers.flat_map(|number| (number as u32).to_be_bytes()).chain(names).collect();
        index.resize(index_bytes, 0);

        let mut file = MAGIC.to_vec();
        for (name, bytes) in [("/", index), ("model.o/", self.relocatable()?)] {
            file.extend(format!("{name:16}{0:<12}{0:<6}{0:<6}{1:<8}{2:<10}`\n", 0, 644, bytes.len()).bytes());
            file.extend(bytes);
            file.resize(file.len().next_multiple_of(2), b'\n');
        }
        Ok(file)
    }
}
