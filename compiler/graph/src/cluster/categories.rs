//! TensorFlow's categories of ops, which stand for their members wherever ops are listed.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use xlift_hlo::{Error, Result};

use crate::ops;

const POINTWISE_AND_REDUCING: &str =
    "ArgMax ArgMin DiagPart LogSoftmax Softmax SparseSoftmaxCrossEntropyWithLogits";

const CATEGORIES: &[(&str, &str)] = &[
    (
        "PW",
        "Abs Acos Acosh Add AddN AddV2 Angle ApproximateEqual Asin Atan Atan2 Atanh BesselI0 BesselI1 Bitcast \
         BitwiseAnd BitwiseOr BitwiseXor Cast Ceil ClipByValue CollectiveAssignGroupV2 CollectiveReduceV2 \
         Complex ComplexAbs Conj ConjugateTranspose Const Cos Cosh Digamma Div DivNoNan Elu EluGrad Empty Equal \
         Erf Erfc Erfinv Exp Expm1 Floor FloorDiv FloorMod Greater GreaterEqual Identity IdentityN Imag Inv \
         Invert IsFinite IsInf IsNan LeakyReluGrad LeftShift Less LessEqual Lgamma Log Log1p LogicalAnd \
         LogicalNot LogicalOr Maximum Minimum Mod Mul MulNoNan Ndtri Neg NotEqual PlaceholderWithDefault Pow \
         PreventGradient Real RealDiv Reciprocal ReciprocalGrad Relu Relu6 Relu6Grad ReluGrad RightShift Rint \
         Round Rsqrt RsqrtGrad Select SelectV2 Selu SeluGrad Sigmoid SigmoidGrad Sign Sin Sinh Snapshot \
         Softplus SoftplusGrad Softsign SoftsignGrad Sqrt SqrtGrad Square SquaredDifference StopGradient Sub \
         Tan Tanh TanhGrad Transpose TruncateDiv TruncateMod Xdivy Xlog1py Xlogy _EagerConst \
         _UnaryOpsComposition",
    ),
    ("RED", "All Any EuclideanNorm Max Mean Min Prod Sum"),
    ("PWRED", POINTWISE_AND_REDUCING),
    ("REDUCEWINDOW", POINTWISE_AND_REDUCING),
    ("REDUCEWINDOWPW", "BiasAddGrad LRN LRNGrad"),
    (
        "BN",
        "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 FusedBatchNormGrad FusedBatchNormGradV2 \
         FusedBatchNormGradV3 _FusedBatchNormEx",
    ),
    ("SORT", "TopKV2"),
    ("Conv", "_FusedConv2D"),
    (
        "MISC",
        "ApproxTopK BiasAdd BroadcastArgs BroadcastGradientArgs BroadcastTo Concat ConcatOffset ConcatV2 Const \
         DeviceIndex ExpandDims Fill InvertPermutation MirrorPad MirrorPadGrad NoOp OneHot OnesLike Pack Pad \
         PadV2 Range Rank Reshape ResourceStridedSliceAssign Reverse ReverseSequence ReverseV2 Shape ShapeN \
         Size Slice Split SplitV Squeeze StridedSlice StridedSliceGrad TensorStridedSliceUpdate Tile Transpose \
         Unpack XlaConcatND XlaSplitND ZerosLike",
    ),
];

/// The ops that a list of ops and categories stands for. `FUSIBLE` is all the categories together.
pub(super) fn expand(names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<FxHashSet<String>> {
    let mut found = FxHashSet::default();
    for name in names {
        let name = name.as_ref().trim();
        let categories = CATEGORIES.iter().filter(|category| name == "FUSIBLE" || name == category.0);
        let members = categories.flat_map(|category| category.1.split_whitespace());
        let members = members.chain(ops::find(name).map(|_| name)).collect_vec();
        if members.is_empty() && !name.is_empty() {
            let categories = CATEGORIES.iter().map(|category| category.0).join(", ");
            return Err(Error::new(format!("`{name}` is neither a supported op nor a category"))
                .help(format!("name an op such as MatMul, or one of FUSIBLE, {categories}")));
        }
        found.extend(members.into_iter().map(String::from));
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_op_of_every_category_is_supported() {
        let missing = expand(["FUSIBLE"]).unwrap().into_iter().filter(|op| ops::find(op).is_none());
        assert_eq!(missing.collect_vec(), [""; 0]);
    }
}
