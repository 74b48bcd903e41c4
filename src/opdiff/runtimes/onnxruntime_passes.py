"""The passes of ONNX Runtime's optimizer that `disabled_optimizers` can name, in the order that they run."""

_RULES = """
    EliminateIdentity EliminateSlice UnsqueezeElimination EliminateDropout ExpandElimination CastElimination
    CastChainElimination PreShapeNodeElimination NoopElimination DivMulFusion FuseReluClip GemmSumFusion
    GemmTransposeFusion NotWhereFusion ConvAddFusion ConvMulFusion ConvBNFusion Pad_Fusion
    MatMul_BatchNormalization_Fusion LabelEncoderFusion
"""
_BASIC = """
    DoubleQDQPairsRemover ConstantSharing CommonSubexpressionElimination ConstantFolding MatMulAddFusion
    ReshapeFusion SliceConcatToSpaceToDepthFusion GeluFusionL1 LayerNormFusionL1 QDQPropagationTransformer
    WeightBiasQuantization WhereDummyDq TransposeOptimizer
"""
_EXTENDED = """
    ClipQuantRewrite ReluQuantRewrite TransposeOptimizer_CPUExecutionProvider QDQS8ToU8Transformer
    QDQSelectorActionTransformer GemmActivationFusion MatMulIntegerToFloatFusion DynamicQuantizeMatMulFusion
    ConvActivationFusion GeluFusionL2 LayerNormFusionL2 SimplifiedLayerNormFusion AttentionFusion
    EmbedLayerNormFusion GatherSliceToSplitFusion GatherToSliceFusion MatmulTransposeFusion BiasGeluFusion
    GroupQueryAttentionFusion SkipLayerNormFusion BiasSkipLayerNormFusion FastGeluFusion QuickGeluFusion
    SwiGluFusion BiasSoftmaxFusion BiasDropoutFusion MatMulScaleFusion MatMulActivationFusion
    MatMulNBitsFusion GroupQueryAttentionPreNormFusion QDQFinalCleanupTransformer
"""
_LAYOUT = "NchwcTransformer NhwcTransformer ConvAddActivationFusion FuseFp16InitializerToFp32NodeTransformer"

PASSES = tuple(f"{_RULES} {_BASIC} {_EXTENDED} {_LAYOUT}".split())
