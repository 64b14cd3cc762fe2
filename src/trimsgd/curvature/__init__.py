"""Measures of curvature and gradient noise (Zhu et al. 2019) that never form a D × D matrix."""

from trimsgd.curvature.covariance import Covariance
from trimsgd.curvature.diagnose import diagnose
from trimsgd.curvature.estimate import Estimate
from trimsgd.curvature.hessian import Eigenpairs, Hessian
from trimsgd.curvature.landscape import Landscape
from trimsgd.curvature.measures import Alignment, alignment, escaping_efficiency, sharpness

__all__ = [
    "Alignment",
    "Covariance",
    "Eigenpairs",
    "Estimate",
    "Hessian",
    "Landscape",
    "alignment",
    "diagnose",
    "escaping_efficiency",
    "sharpness",
]
