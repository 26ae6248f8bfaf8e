//! The fields that xlift reads of TensorFlow's and XLA's protocol buffers. Any other field is skipped.
//! A map is a list of entries, an enum is its number, and a `oneof` is a set of optional fields.

use prost::bytes::Bytes;
use xlift_hlo::Result;

use super::binary::{Encoded, visit_fields};
use super::text::{Field, Parser};
use crate::footprint::Footprint;

/// Declares each message once, for both the binary and the text format.
macro_rules! messages {
    ($($message:ident { $($tag:tt $field:ident: $ty:ty = [$($encoding:tt)+],)+ })+) => {$(
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $message {
            $(#[prost($($encoding)+, tag = $tag)] pub $field: $ty,)+
        }

        impl Encoded for $message {
            fn measure(content: &[u8], footprint: &mut Footprint) -> Result<()> {
                visit_fields(content, |tag, content| match tag {
                    $($tag => <$ty>::measure(content, footprint),)+
                    _ => Ok(()),
                })
            }
        }

        impl Field for $message {
            fn read(&mut self, parser: &mut Parser<'_>) -> Result<()> {
                parser.message(|name, parser| match name {
                    $(_ if name == stringify!($field).trim_start_matches("r#") => self.$field.read(parser),)+
                    _ => parser.skip(),
                })
            }
        }
    )+};
}

messages! {
    GraphDef {
        1 node: Vec<NodeDef> = [message, repeated],
        2 library: Option<FunctionLibrary> = [message, optional],
        4 versions: Option<Version> = [message, optional],
    }
    Config {
        1 feed: Vec<Feed> = [message, repeated],
        2 fetch: Vec<Fetch> = [message, repeated],
        3 variable: Vec<ConfigVariable> = [message, repeated],
    }
    TensorId {
        1 node_name: String = [string],
        2 output_index: i64 = [int64],
    }
    Feed {
        1 id: TensorId = [message, required],
        2 shape: Shape = [message, required],
        3 name: String = [string],
        4 r#type: i32 = [int32],
    }
    Fetch {
        1 id: TensorId = [message, required],
        2 name: String = [string],
    }
    ConfigVariable {
        1 node_name: String = [string],
        2 name: String = [string],
        3 shape: Shape = [message, required],
        4 r#type: i32 = [int32],
        5 readonly: bool = [bool],
    }
    Version {
        1 producer: i32 = [int32],
    }
    NodeDef {
        1 name: String = [string],
        2 op: String = [string],
        3 input: Vec<String> = [string, repeated],
        4 device: String = [string],
        5 attr: Vec<AttrEntry> = [message, repeated],
    }
    AttrEntry {
        1 key: String = [string],
        2 value: AttrValue = [message, required],
    }
    AttrValue {
        1 list: Option<Box<AttrList>> = [message, optional, boxed],
        2 s: Option<Vec<u8>> = [bytes = "vec", optional],
        3 i: Option<i64> = [int64, optional],
        4 f: Option<f32> = [float, optional],
        5 b: Option<bool> = [bool, optional],
        6 r#type: Option<i32> = [int32, optional],
        7 shape: Option<Shape> = [message, optional],
        8 tensor: Option<Box<Tensor>> = [message, optional, boxed],
        10 func: Option<Named> = [message, optional],
    }
    AttrList {
        2 s: Vec<Bytes> = [bytes = "bytes", repeated],
        3 i: Vec<i64> = [int64, repeated],
        4 f: Vec<f32> = [float, repeated],
        5 b: Vec<bool> = [bool, repeated],
        6 r#type: Vec<i32> = [int32, repeated],
        7 shape: Vec<Shape> = [message, repeated],
        9 func: Vec<Named> = [message, repeated],
    }
    Named {
        1 name: String = [string],
    }
    Shape {
        2 dim: Vec<Dim> = [message, repeated],
        3 unknown_rank: bool = [bool],
    }
    Dim {
        1 size: i64 = [int64],
    }
    Tensor {
        1 dtype: i32 = [int32],
        2 tensor_shape: Shape = [message, required],
        4 tensor_content: Bytes = [bytes = "bytes"],
        5 float_val: Vec<f32> = [float, repeated],
        6 double_val: Vec<f64> = [double, repeated],
        7 int_val: Vec<i32> = [int32, repeated],
        8 string_val: Vec<Bytes> = [bytes = "bytes", repeated],
        9 scomplex_val: Vec<f32> = [float, repeated],
        10 int64_val: Vec<i64> = [int64, repeated],
        11 bool_val: Vec<bool> = [bool, repeated],
        12 dcomplex_val: Vec<f64> = [double, repeated],
        13 half_val: Vec<i32> = [int32, repeated],
        16 uint32_val: Vec<u32> = [uint32, repeated],
        17 uint64_val: Vec<u64> = [uint64, repeated],
        18 float8_val: Bytes = [bytes = "bytes"],
    }

    FunctionLibrary {
        1 function: Vec<FunctionDef> = [message, repeated],
    }
    FunctionDef {
        1 signature: OpDef = [message, required],
        3 node_def: Vec<NodeDef> = [message, repeated],
        4 ret: Vec<StringEntry> = [message, repeated],
        5 attr: Vec<AttrEntry> = [message, repeated],
        6 control_ret: Vec<StringEntry> = [message, repeated],
    }
    OpDef {
        1 name: String = [string],
        2 input_arg: Vec<Argument> = [message, repeated],
        3 output_arg: Vec<Argument> = [message, repeated],
        17 is_stateful: bool = [bool],
        20 control_output: Vec<String> = [string, repeated],
    }
    Argument {
        1 name: String = [string],
        3 r#type: i32 = [int32],
    }
    StringEntry {
        1 key: String = [string],
        2 value: String = [string],
    }

    SavedModel {
        2 meta_graphs: Vec<MetaGraph> = [message, repeated],
    }
    MetaGraph {
        1 meta_info_def: MetaInfo = [message, required],
        2 graph_def: GraphDef = [message, required],
        3 saver_def: Option<Saver> = [message, optional],
        4 collection_def: Vec<CollectionEntry> = [message, repeated],
        5 signature_def: Vec<SignatureEntry> = [message, repeated],
    }
    CollectionEntry {
        1 key: String = [string],
        2 value: Collection = [message, required],
    }
    Collection {
        1 node_list: NodeList = [message, required],
    }
    NodeList {
        1 value: Vec<String> = [string, repeated],
    }
    MetaInfo {
        4 tags: Vec<String> = [string, repeated],
    }
    Saver {
        3 restore_op_name: String = [string],
    }
    SignatureEntry {
        1 key: String = [string],
        2 value: Signature = [message, required],
    }
    Signature {
        1 inputs: Vec<TensorInfoEntry> = [message, repeated],
        2 outputs: Vec<TensorInfoEntry> = [message, repeated],
    }
    TensorInfoEntry {
        1 key: String = [string],
        2 value: TensorInfo = [message, required],
    }
    TensorInfo {
        1 name: String = [string],
        2 dtype: i32 = [int32],
        3 tensor_shape: Option<Shape> = [message, optional],
    }

    BundleHeader {
        1 num_shards: i32 = [int32],
        2 endianness: i32 = [int32],
        3 version: Version = [message, required],
    }
    BundleEntry {
        1 dtype: i32 = [int32],
        2 shape: Shape = [message, required],
        3 shard_id: i32 = [int32],
        4 offset: u64 = [uint64],
        5 size: u64 = [uint64],
        6 crc32c: u32 = [fixed32],
        7 slices: Vec<TensorSlice> = [message, repeated],
    }
    TensorSlice {
        1 extent: Vec<Extent> = [message, repeated],
    }
    Extent {
        1 start: i64 = [int64],
        2 length: Option<i64> = [int64, optional],
    }

    QuantizationUnit {
        2 node_name: String = [string],
        3 func_name: String = [string],
    }

    DotDimensions {
        1 lhs_contracting: Vec<u32> = [uint32, repeated],
        2 rhs_contracting: Vec<u32> = [uint32, repeated],
        3 lhs_batch: Vec<u32> = [uint32, repeated],
        4 rhs_batch: Vec<u32> = [uint32, repeated],
    }
    ConvolutionDimensions {
        3 kernel_input_feature: u32 = [uint32],
        4 kernel_output_feature: u32 = [uint32],
        6 kernel_spatial: Vec<u32> = [uint32, repeated],
        7 input_batch: u32 = [uint32],
        8 input_feature: u32 = [uint32],
        9 output_batch: u32 = [uint32],
        10 output_feature: u32 = [uint32],
        11 input_spatial: Vec<u32> = [uint32, repeated],
        12 output_spatial: Vec<u32> = [uint32, repeated],
    }
}

impl From<&Shape> for crate::Shape {
    fn from(shape: &Shape) -> Self {
        if shape.unknown_rank { Self(None) } else { Self::new(shape.dim.iter().map(|dim| dim.size)) }
    }
}

impl From<&[usize]> for Shape {
    fn from(dims: &[usize]) -> Self {
        Self { dim: dims.iter().map(|&size| Dim { size: size as i64 }).collect(), unknown_rank: false }
    }
}
