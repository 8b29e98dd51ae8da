"""The made-up people of the logic and context items."""

from nasa.data.builtin.pairs import listed

NAMES = listed(
    """Anna, Ben, Carla, David, Elena, Felix, Grace, Hassan, Irene, Jack, Keiko, Leo, Maria, Noah, Olga,
    Pablo, Rosa, Sam, Tara, Victor, Wei, Yusuf, Zoe, Priya"""
)
