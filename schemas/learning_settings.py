"""Settings of the maths: how samples are picked and how models are fitted."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class SfmSettings(_Frozen):
    """The constants of the `sfm` strategy."""

    alpha: float = Field(0.7, gt=0, description="α of Eq. 10. Larger buys fewer labels.")
    lambda_floor: float = Field(0.3, ge=0, description="The least λ, in bits, so that spending ends on easy data.")


class TypicalitySettings(_Frozen):
    """The constants of the `typicality` strategy."""

    lambda1: float = Field(1, ge=0, description="λ₁ of Eq. 14, the weight of feature atypicality.")
    lambda2: float = Field(1, ge=0, description="λ₂ of Eq. 14, the weight of context atypicality.")
    beta: float = Field(5, ge=0, description="β of Eq. 14, the cost of a label in bits.")
    xi: float = Field(0.5, ge=0, le=1, description="ξ of Eq. 14, as the share of a batch's entropy left unlabelled.")
    xi_floor: float = Field(0.1, ge=0, description="The least ξ, in bits a sample, so that spending ends on easy data.")


class LearningSettings(_Frozen):
    """The settings of a stream that `learning/` reads."""

    strategy: str = Field(
        "auto",
        description="How samples are picked: `auto`, `sfm`, `typicality`, `margin`, `entropy`, `density`, `egl`,"
        " `random` or `module:name`.",
    )
    objective: Literal["accuracy", "balanced"] = Field(
        "accuracy", description="What picks and predictions serve: `accuracy`, or `balanced` for mean recall by class."
    )
    class_weights: dict[str, Annotated[float, Field(ge=0.001, le=1_000)]] = Field(
        {}, description="How much each class matters to picks and predictions. Others have 1."
    )
    seed: int = Field(0, ge=0, description="The same seed and input give the same picks.")
    learner: str = Field(
        "ensemble", description="`ensemble`, `softmax` (one linear model), or a scikit-learn classifier such as `SVC`."
    )
    learner_options: dict[str, JsonValue] = Field({}, description="Arguments for a scikit-learn classifier.")
    context: bool = Field(True, description="Whether links, parents and time are used.")
    neighbours: int = Field(
        0, ge=0, le=50, description="Also link each sample to this many of the nearest in its batch."
    )
    teacher: bool | None = Field(
        None,
        description="Whether to learn from unlabelled samples. Unset, the ensemble does while labels are few,"
        " and beliefs teach only with `sfm` or another `learner`.",
    )
    teacher_confidence: float = Field(0.9, gt=0.5, le=1, description="ε, the belief that a pseudo-label needs.")
    audit_share: float | None = Field(
        None,
        ge=0,
        le=1,
        description="The share of samples asked at random, to measure accuracy. It falls as learning levels off."
        " Unset, it is 0.02 until accuracy is known, and then a trickle until something changes.",
    )
    training_rows: int = Field(10_000, ge=10, description="The most labelled rows that a task trains on.")
    recent_rows: int = Field(20_000, ge=0, description="How many recent samples later ones can link to.")
    pool_rows: int = Field(10_000, ge=100, description="How many unlabelled samples are kept as candidates.")
    sfm: SfmSettings = SfmSettings()
    typicality: TypicalitySettings = TypicalitySettings()

    @property
    def spreads_labels(self) -> bool:
        """Whether the ensemble may learn from unlabelled samples."""
        return self.learner == "ensemble" and self.teacher is not False

    @property
    def uses_teacher(self) -> bool:
        """Whether confident beliefs become pseudo-labels."""
        if self.teacher is not None:
            return self.teacher
        # The ensemble reads links itself, and gains nothing from pseudo-labels.
        return self.strategy == "sfm" or self.learner != "ensemble"
